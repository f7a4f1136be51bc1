from agentenkit import web


def user_of(request):
    """The token is a session's key, so that an MCP client's user costs the same queries as a page's."""
    token = request.headers.get("Authorization", "").removeprefix("Bearer ")
    return web.load_session_user(token) if token else None
