def disconnect_error() -> type[Exception]:
    """What Daphne lets escape from `send` once the client has begun to close its socket.

    Imported late: autobahn takes 15 MB, and workers import the consumers too, through the URL checks.
    """
    from autobahn.exception import Disconnected

    return Disconnected
