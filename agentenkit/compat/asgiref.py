from asgiref.sync import SyncToAsync


def release_request_thread() -> None:
    """End the thread that asgiref keeps for this request's sync code. It starts another if one is needed again.

    If asgiref's internals change, this does nothing, and each open stream keeps an idle thread.
    """
    context = getattr(SyncToAsync, "thread_sensitive_context", None)
    executors = getattr(SyncToAsync, "context_to_thread_executor", {})
    if context and (request := context.get(None)) and (executor := executors.pop(request, None)):
        executor.shutdown(wait=False)
