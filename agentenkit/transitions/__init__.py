"""Every write to a thread: lock its row, fence, change, append the events, then publish and wake on commit."""
