"""Results of calls that the server runs as MCP tasks, which the caller fetches with a later request."""

from collections.abc import Callable

from cachetools import FIFOCache

from mcp_client_compat._protocol.wire import INTERNAL_ERROR, TASK_NOTIFICATION, Json, as_object, as_text

_MAX_TASKS = 1_000


class TaskResultTracker:
    """Associate each task with the call that created it, for the last `_MAX_TASKS` tasks."""

    def __init__(self) -> None:
        self._on_finished_callbacks = FIFOCache[str, Callable[[Json, Json], None]](_MAX_TASKS)
        # An adapter is kept after its task has finished, because the caller may request the result again.
        self._result_adapters = FIFOCache[str, Callable[[Json], Json]](_MAX_TASKS)

    def register_task(
        self, task: Json, on_finished: Callable[[Json, Json], None], adapt_result: Callable[[Json], Json]
    ) -> None:
        """Track `task`.

        `on_finished` is called once, with the task's result and error. `adapt_result` is applied to the result each
        time that it is delivered.
        """
        task_id = as_text(task.get("taskId"))
        self._on_finished_callbacks[task_id] = on_finished
        self._result_adapters[task_id] = adapt_result

    def handle_response(self, method: str, params: Json, response: Json) -> Json:
        """Report any outcome in `response` to its task's callback, and return `response` with its result adapted.

        For `TASK_NOTIFICATION`, `response` is `params`, and an exception from the adapter marks the task as failed.
        """
        task_id = as_text(params.get("taskId"))
        # The response to `tasks/result` is the tool result itself. Any other has it under "result", or has an "error".
        is_bare_result = method == "tasks/result"
        outcome = {"result": response} if is_bare_result else response
        result = as_object(outcome.get("result"))
        error = as_object(outcome.get("error"))
        is_finished = "result" in outcome or bool(error)
        if is_finished and (on_finished := self._on_finished_callbacks.pop(task_id, None)):
            on_finished(result, error)
        adapt_result = self._result_adapters.get(task_id)
        try:
            adapted_result = adapt_result(result) if result and adapt_result else result
        except Exception as exception:
            if method != TASK_NOTIFICATION:
                raise
            task = {key: value for key, value in response.items() if key != "result"}
            return task | {"status": "failed", "error": {"code": INTERNAL_ERROR, "message": str(exception)}}
        if adapted_result is result:
            return response
        return adapted_result if is_bare_result else {**response, "result": adapted_result}
