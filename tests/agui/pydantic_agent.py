"""A Pydantic AI agent served over AG-UI on loopback: pydantic_agent.py PORT MODEL_URL"""

import sys

import uvicorn
from pydantic_ai import Agent, DeferredToolRequests
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.ui.ag_ui import AGUIAdapter
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

model = OpenAIChatModel("mock", provider=OpenAIProvider(base_url=sys.argv[2], api_key="mock-key"))
agent = Agent(model, output_type=[str, DeferredToolRequests])
seen = {"requests": [], "ran": []}


@agent.tool_plain
def weather(city: str) -> str:
    seen["ran"].append(city)
    return f"Sunny in {city}"


@agent.tool_plain(requires_approval=True)
def pay(amount: int) -> str:
    seen["ran"].append(amount)
    return f"Paid {amount}"


async def run(request):
    seen["requests"].append({"headers": dict(request.headers), "body": await request.json()})
    if status := request.query_params.get("status"):
        return Response(request.headers.get("Authorization", ""), int(status))
    return await AGUIAdapter.dispatch_request(request, agent=agent)


async def report(request):
    if request.method == "DELETE":
        seen.update(requests=[], ran=[])
    return JSONResponse(seen)


app = Starlette(routes=[Route("/", run, methods=["POST"]), Route("/seen", report, methods=["GET", "DELETE"])])
uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), log_level="warning")
