"""The chat page: views, sockets, and the HTML that they send."""
