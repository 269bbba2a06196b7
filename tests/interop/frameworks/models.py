"""One scripted model for each framework. Each imports its framework on use, as only one is installed."""

import json


class Script:
    """Calls one tool per turn and then responds "done". Records the offered tools and the results."""

    def __init__(self, *calls):
        self.calls, self.offered, self.results = calls, [], []

    def get_next_call(self, tool_names, last_message):
        """Return the next call's id, tool and arguments, or `None` after the last call."""
        step = len(self.offered)
        self.offered.append(sorted(tool_names))
        if step:
            self.results.append(str(last_message))
        if step == len(self.calls):
            return None
        tool = self.calls[step]
        if not isinstance(tool, str):
            return f"call_{step}", *tool
        return f"call_{step}", tool, {"name": "gr"} if tool.startswith("query_users") else {}


def make_openai_agents_model(script):
    from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

    def respond(request):
        call = script.get_next_call([tool.name for tool in request.tools], request.input[-1])
        return [function_call(call[1], call[2], call_id=call[0]) if call else assistant_message("done")]

    return ScriptedModel([ModelStep.respond(respond) for _ in range(len(script.calls) + 1)])


def make_pydantic_ai_model(script):
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    async def respond(messages, info):
        call = script.get_next_call([tool.name for tool in info.function_tools], messages[-1].parts[-1].content)
        return ModelResponse([ToolCallPart(call[1], call[2], call[0]) if call else TextPart("done")])

    return FunctionModel(respond)


def make_langchain_model(script):
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage
    from langchain_core.outputs import ChatGeneration, ChatResult

    class ScriptedModel(BaseChatModel):
        _llm_type = "scripted"

        def bind_tools(self, tools, **options):
            return self.bind(names=[tool.name for tool in tools])

        def _generate(self, messages, stop=None, run_manager=None, *, names, **options):
            call = script.get_next_call(names, messages[-1].content)
            calls = [{"id": call[0], "name": call[1], "args": call[2]}] if call else []
            return ChatResult(generations=[ChatGeneration(message=AIMessage("" if call else "done", tool_calls=calls))])

    return ScriptedModel()


make_langchain_mcp_adapters_model = make_langchain_model


def make_strands_model(script):
    from strands.models import Model

    class ScriptedModel(Model):
        update_config = structured_output = None

        def get_config(self):
            return {}

        async def stream(self, messages, tool_specs=None, *args, **options):
            call = script.get_next_call([spec["name"] for spec in tool_specs], messages[-1]["content"])
            yield {"messageStart": {"role": "assistant"}}
            if call:
                yield {"contentBlockStart": {"start": {"toolUse": {"toolUseId": call[0], "name": call[1]}}}}
            delta = {"toolUse": {"input": json.dumps(call[2])}} if call else {"text": "done"}
            yield {"contentBlockDelta": {"delta": delta}}
            yield {"contentBlockStop": {}}
            yield {"messageStop": {"stopReason": "tool_use" if call else "end_turn"}}

    return ScriptedModel()


def make_google_adk_model(script):
    from google.adk.models import BaseLlm, LlmResponse
    from google.genai.types import Content, Part

    class ScriptedModel(BaseLlm):
        async def generate_content_async(self, llm_request, stream=False):
            names = [function.name for tool in llm_request.config.tools for function in tool.function_declarations]
            call = script.get_next_call(names, llm_request.contents[-1].model_dump(exclude_none=True))
            part = Part.from_function_call(name=call[1], args=call[2]) if call else Part(text="done")
            yield LlmResponse(content=Content(role="model", parts=[part]))

    return ScriptedModel(model="scripted")


def make_llama_index_model(script):
    from llama_index.core.base.llms.types import ChatMessage, TextBlock, ToolCallBlock
    from llama_index.core.llms.mock import MockFunctionCallingLLM

    def respond(messages, tools=(), **options):
        call = script.get_next_call([tool.metadata.name for tool in tools], messages[-1].content)
        if call is None:
            return ChatMessage(role="assistant", blocks=[TextBlock(text="done")])
        block = ToolCallBlock(tool_call_id=call[0], tool_name=call[1], tool_kwargs=call[2])
        return ChatMessage(role="assistant", blocks=[block])

    return MockFunctionCallingLLM(response_generator=respond, is_chat_model=True)


def make_anthropic_model(script):
    """A client whose HTTP requests never leave the process."""
    import httpx2
    from anthropic import AsyncAnthropic

    def respond(request):
        body = json.loads(request.content)
        continues = "tools" not in body  # A thread keeps the tools of its last request.
        names = script.offered[-1] if continues else [tool["name"] for tool in body["tools"]]
        call = script.get_next_call(names, body["messages"][-1])
        block = {"type": "text", "text": "done"}
        if call:
            block = {"type": "tool_use", "id": call[0], "name": call[1], "input": call[2]}
        message = {"id": "message", "type": "message", "role": "assistant", "model": body["model"], "content": [block]}
        usage = {"input_tokens": 1, "output_tokens": 1}
        return httpx2.Response(200, json={**message, "usage": usage, "stop_reason": "tool_use" if call else "end_turn"})

    return AsyncAnthropic(api_key="unused", http_client=httpx2.AsyncClient(transport=httpx2.MockTransport(respond)))
