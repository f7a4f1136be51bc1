"""What both the engine and the actions need in order to call an app author's code."""
