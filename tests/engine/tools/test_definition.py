import functools
import subprocess
import sys
from collections.abc import AsyncIterator
from typing import Annotated

import attrs
import pydantic
import pytest

from terzetto import (
    Agent,
    Context,
    InvalidArguments,
    ServerTool,
    Tool,
    ToolError,
    UsageError,
    open_engine,
    tool,
)
from terzetto.protocol.model import FunctionDefinition
from terzetto.testing import ScriptedModel, call
from tests.playing import outputs, play, told


@tool
async def forecast(ctx: Context[str], city: str, days: int = 3) -> str:
    """Weather for the next few days.

    Ask for no more than you need.

    Args:
        city: Its English name.

    Returns:
        A sentence.
    """
    return f"{ctx.context} in {city} for {days} days"


async def add(a: int, b: int) -> int:
    return a + b


def test_the_model_is_shown_the_name_the_docstring_and_the_parameters():
    assert forecast.spec.definition == FunctionDefinition(
        "forecast",
        "Weather for the next few days.\n\nAsk for no more than you need.",
        {
            "type": "object",
            "properties": {
                "city": {"type": "string", "description": "Its English name."},
                "days": {"type": "integer", "default": 3},
            },
            "required": ["city"],
            "additionalProperties": False,
        },
    )


async def test_definitions_go_out_in_order_and_strictness_is_each_tools_own():
    clock = ServerTool({"type": "openrouter:datetime"})
    strict = tool(add, strict=True, provider_options={"defer_loading": True}, metadata={"team": "maths"})
    model = ScriptedModel("done")
    async with open_engine(model) as engine:
        await engine.run(Agent("m", tools=[forecast, clock, strict]), "go")
    first, second, third = model.requests[0].settings.tools
    assert (first.strict, second, third.strict, third.extra) == (None, clock, True, {"defer_loading": True})
    assert third.parameters == tool(add).spec.definition.parameters
    assert (third.description, strict.metadata) == (None, {"team": "maths"})


def test_examples_follow_the_description():
    made = tool(add, description="Add.", input_examples=[{"a": 1, "b": 2}, {"a": 3, "b": 4}])
    assert made.spec.definition.description == 'Add.\n\nExamples:\n{"a":1,"b":2}\n{"a":3,"b":4}'


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "task"}, "name must be"),
        ({"name": "shared"}, "name must be"),
        ({"name": "two words"}, "name must be"),
        ({"requires_approval": True}, "did you mean 'require_approval'"),
        ({"require_approval": "yes"}, "require_approval must be True, False or a function"),
        ({"lifecycle": "async"}, "lifecycle must be one of"),
        ({"max_concurrency": 0}, "max_concurrency must be an integer from 1"),
        ({"max_concurrency": 1.5}, "max_concurrency must be an integer from 1"),
        ({"timeout": "5"}, "timeout must be seconds"),
        ({"loop_key": "a"}, "loop_key must be"),
        ({"local": int}, "local must be a type with fields"),
        ({"validate": lambda c: None}, "validate asks for 'c', but can have a, b, arguments, ctx"),
        ({"require_approval": lambda result: True}, "asks for 'result'"),
        ({"input_examples": [{"a": 1}]}, "b: required"),
        ({"on_response": lambda result: result}, "on_response needs the lifecycle"),
        ({"exclusive": True, "lifecycle": "background"}, "use max_concurrency"),
        ({"provider_executed": True, "require_approval": True}, "cannot be guarded"),
    ],
)
def test_a_wrong_option_raises_at_once(options, message):
    with pytest.raises(UsageError, match=message):
        tool(add, **options)


def _spread(*names: str): ...
def _opaque(lock: range): ...
def _opaque_result() -> range: ...
def _unresolved(it: "Missing"): ...  # noqa: F821
def _method(self): ...


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (_spread, "passes arguments by name"),
        (_opaque, "tool '_opaque': parameter lock: 'range' cannot be described"),
        (_opaque_result, "its result: 'range'"),
        (_unresolved, "top level of its module"),
        (_method, "once it is bound"),
        (lambda: 1, "name must be"),
        ("search", "any options by name"),
    ],
)
def test_a_function_that_cannot_be_described_raises_at_once(function, message):
    with pytest.raises(UsageError, match=message):
        tool(function)


async def test_two_tools_cannot_share_a_name():
    with pytest.raises(UsageError, match="two tools named 'add'"):
        await play([tool(add), tool(add)])


async def test_the_type_of_the_context_may_be_known_to_type_checkers_alone():
    @tool
    async def whoami(run: "Context[Account]") -> str:  # noqa: F821
        return run.context

    assert await whoami.invoke(context="me") == "me"


async def test_what_a_partial_fills_in_is_out_of_the_models_reach():
    increment = tool(functools.partial(add, b=1))
    assert (increment.name, increment.spec.definition.description) == ("add", None)
    result = await play([increment], [call("add", a=1), call("add", a=1, b=5)])
    assert told(result) == [2, {"error": "Invalid arguments for add: b: unknown key"}]


async def test_a_decorated_function_is_described_by_what_it_wraps():
    @functools.wraps(add)
    def logged(*args, **kwargs):
        return add(*args, **kwargs)

    assert await tool(logged).invoke({"a": 1, "b": 2}) == 3


async def test_pydantic_fields_describe_parameters():
    @tool
    async def page(
        size: int = pydantic.Field(10, le=50, description="Rows."),
        start: Annotated[int, pydantic.Field(ge=0)] = 0,
    ):
        return size, start

    assert page.spec.definition.parameters["properties"]["size"] == {
        "type": "integer",
        "maximum": 50,
        "description": "Rows.",
        "default": 10,
    }
    assert await page.invoke() == (10, 0)


async def test_a_subclass_holds_its_dependencies_and_overrides_callbacks():
    @attrs.define
    class PayInvoice(Tool):
        """Pay an invoice."""

        paid: list
        timeout = 5

        async def run(self, amount: int) -> int:
            self.paid.append(amount)
            return amount

        def require_approval(self, amount):
            return amount > 100

        def to_model_output(self, result):
            return f"paid {result}"

    pay = PayInvoice([])
    assert (pay.name, pay.spec.definition.description, pay.spec.timeout) == (
        "pay_invoice",
        "Pay an invoice.",
        5,
    )
    result = await play([pay], [call("pay_invoice", amount=5), call("pay_invoice", amount=500)])
    assert (pay.paid, outputs(result)) == ([5], ["paid 5"])
    assert [pending.arguments for pending in result.pending] == [{"amount": 500}]


def test_a_subclass_with_a_misspelt_guard_is_refused():
    class Pay(Tool):
        requires_approval = True

        async def run(self): ...

    with pytest.raises(UsageError, match="did you mean 'require_approval'"):
        Pay().spec  # noqa: B018


async def test_an_instance_can_set_its_own_options():
    class Search(Tool):
        def __init__(self, index):
            self.name = f"search_{index}"

        def run(self) -> str:
            return self.name

    assert outputs(await play([Search("a"), Search("b")], call("search_b"))) == ["search_b"]


async def test_a_dynamic_tool_checks_raw_json_against_its_schema():
    schema = '{"properties": {"q": {"type": "string"}, "n": {"type": "integer"}}, "required": ["q"]}'
    search = Tool.dynamic(
        "search", schema, lambda arguments: arguments, require_approval=lambda n: n is not None
    )
    result = await play(
        [search], [call("search", q="a", more=1), call("search", q=1), call("search", q="a", n=1)]
    )
    assert told(result) == [
        {"q": "a", "more": 1},
        {"error": "Invalid arguments for search: q: 1 is not of type 'string'"},
    ]
    assert len(result.pending) == 1


@pytest.mark.parametrize("schema", ["{", "[]", {"type": "string"}, {"required": 1}])
def test_a_dynamic_tool_with_a_broken_schema_raises(schema):
    with pytest.raises(UsageError, match="tool 'search'"):
        Tool.dynamic("search", schema, lambda arguments: None)


async def test_a_dynamic_tool_needs_no_schema():
    async def echo(arguments, ctx):
        return [arguments, ctx.context]

    assert await Tool.dynamic("echo", None, echo).invoke({"a": 1}, context=2) == [{"a": 1}, 2]


async def test_a_tool_that_the_provider_runs_is_declared_and_never_run():
    ran = []

    @tool(provider_executed=True)
    async def browse(url: str):
        ran.append(url)

    result = await play([browse], call("browse", url="a"))
    assert not ran
    assert "run by the provider" in told(result)[0]["error"]


async def test_a_tool_runs_outside_a_loop():
    @tool(validate=lambda to: to < 10)
    async def count(to: int) -> AsyncIterator[int]:
        for number in range(1, to + 1):
            yield number

    seen = []
    assert await count.invoke({"to": "3"}, on_progress=seen.append) == 3
    assert seen == [1, 2, 3]
    assert await tool(add)(1, 2) == 3
    assert await forecast.invoke({"city": "Bergen"}, context="Rain") == "Rain in Bergen for 3 days"
    with pytest.raises(InvalidArguments, match="to: required"):
        await count.invoke()
    with pytest.raises(ToolError, match="refused"):
        await count.invoke({"to": 10})


def test_changing_a_spec_leaves_the_original_alone():
    assert (forecast.with_spec(source="mcp").spec.source, forecast.spec.source) == ("mcp", "client")


def test_a_plain_tool_loads_no_schema_library():
    program = (
        "import sys, terzetto; assert 'cattrs' not in sys.modules\n"
        "@terzetto.tool\ndef f(a: int) -> int: ...\n"
        "assert not {'jsonschema', 'pydantic'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
