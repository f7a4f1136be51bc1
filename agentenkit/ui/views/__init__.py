"""The views of the chat, the inbox and the memories."""
