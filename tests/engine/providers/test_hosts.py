import httpx
import pytest

from terzetto import Budget, Price, UsageError, open_engine
from terzetto.providers import Anthropic, Compatible, OpenAI, OpenRouter
from terzetto.testing import open_server
from tests.engine.providers.simulated import AGENT, stream

KEY = "sk-0123456789abcdefghijklmnop"
URL = "http://127.0.0.1:1/v1"
VARIABLES = {OpenRouter: "OPENROUTER_API_KEY", OpenAI: "OPENAI_API_KEY", Anthropic: "ANTHROPIC_API_KEY"}
BEARER = {"authorization": f"Bearer {KEY}"}
VERSION = {"anthropic-version": "2023-06-01"}


async def request_of(kind, *arguments, **options):
    """What a provider sends, caught before it reaches any network."""
    requests = []

    def answer(request):
        requests.append(request)
        return httpx.Response(200, content=stream(api=provider.api))

    client = httpx.AsyncClient(transport=httpx.MockTransport(answer), headers={"x-client": "mine"})
    provider = kind(*arguments, client=client, **options)
    async with open_engine(provider) as engine:
        assert (await engine.run(AGENT, "hi")).text == "ok"
    assert not client.is_closed
    return requests[0]


@pytest.mark.parametrize(
    ("kind", "url", "credentials"),
    [
        (OpenRouter, "https://openrouter.ai/api/v1/responses", BEARER),
        (OpenAI, "https://api.openai.com/v1/responses", BEARER),
        (Anthropic, "https://api.anthropic.com/v1/messages", {"x-api-key": KEY} | VERSION),
    ],
)
async def test_each_vendor_gets_its_own_key_from_the_environment(monkeypatch, kind, url, credentials):
    for other, variable in VARIABLES.items():
        monkeypatch.setenv(variable, f" {KEY}\n" if other is kind else "another key")
    request = await request_of(kind)
    assert request.url == url
    names = ("authorization", "x-api-key", "anthropic-version")
    assert {name: request.headers[name] for name in names if name in request.headers} == credentials


@pytest.mark.parametrize("kind", VARIABLES)
@pytest.mark.parametrize("value", [None, "", " \n"])
def test_a_missing_key_raises_at_once_and_names_its_variable(monkeypatch, kind, value):
    monkeypatch.delenv(VARIABLES[kind], raising=False)
    if value is not None:
        monkeypatch.setenv(VARIABLES[kind], value)
    with pytest.raises(UsageError, match=f"set {VARIABLES[kind]}"):
        kind()


@pytest.mark.parametrize(
    "base_url",
    [URL, "http://api.openai.com/v1", "https://api.openai.com:8443", "https://api.openai.com.test"],
)
def test_a_key_from_the_environment_goes_to_no_other_host(monkeypatch, base_url):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with pytest.raises(UsageError, match="pass api_key"):
        OpenAI(base_url=base_url)
    assert Compatible(base_url).api_key is None
    assert OpenAI(base_url=base_url, api_key="mine").api_key == "mine"


@pytest.mark.parametrize(
    "typed", [URL, f"{URL}/", f" {URL}\n", f"{URL}/chat/completions", f"{URL}/responses/"]
)
async def test_a_base_url_is_read_as_people_type_it(typed):
    request = await request_of(Compatible, typed)
    assert request.url == f"{URL}/chat/completions"
    assert "authorization" not in request.headers


async def test_a_query_and_headers_go_with_every_request():
    request = await request_of(
        Compatible, f"{URL}?api-version=1", headers={"User-Agent": "app", "Api-Key": KEY}
    )
    assert request.url == f"{URL}/chat/completions?api-version=1"
    assert [request.headers[name] for name in ("user-agent", "api-key", "x-client")] == ["app", KEY, "mine"]


async def test_openrouter_credits_the_app():
    request = await request_of(OpenRouter, api_key=KEY, app_url="https://app.test/a?b=c", app_name="My\nåpp")
    assert request.headers["http-referer"] == "https://app.test/a?b=c"
    assert request.headers["x-openrouter-title"] == "My%0A%C3%A5pp"


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"base_url": "localhost:8080"}, "http:// or https://"),
        ({"base_url": "http://host:port"}, "http:// or https://"),
        ({"base_url": None}, "http:// or https://"),
        ({"base_url": f"http://me:{KEY}@host"}, "pass api_key"),
        ({"api": "completions"}, "one of 'responses', 'chat', 'messages'"),
        ({"api_key": f"{KEY}\N{ZERO WIDTH SPACE}"}, "printable ASCII"),
        ({"api_key": KEY.encode()}, "printable ASCII"),
        ({"headers": {"x-key": f"{KEY}\r\nx-admin: 1"}}, "one line"),
        ({"headers": {f"x-key: {KEY}": ""}}, "name"),
        ({"headers": {"Content-Length": "1"}}, "cannot be given"),
        ({"max_concurrency": 0}, "max_concurrency must be an integer from 1"),
        ({"max_retries": -1}, "max_retries"),
        ({"tokens_per_minute": 1.5}, "tokens_per_minute"),
        ({"stall_timeout": 0}, "stall_timeout"),
        ({"prices": {"m": 1.0}}, "Price"),
        ({"client": object()}, "httpx.AsyncClient"),
    ],
)
def test_a_wrong_option_is_refused_without_showing_a_secret(options, complaint):
    with pytest.raises(UsageError, match=complaint) as caught:
        Compatible(**{"base_url": URL} | options)
    assert KEY not in str(caught.value)


def test_a_provider_is_a_value_whose_repr_has_no_secret():
    def provider(key):
        return Compatible(f"{URL}?key={key}", api_key=key, headers={"x": key}, prices={"m": Price(1, 2)})

    assert len({provider(KEY), provider(KEY), provider("other")}) == 2
    assert KEY not in repr(provider(KEY)) + repr(OpenRouter(api_key=KEY))


async def test_prices_give_a_cost_where_the_server_reports_none():
    async with open_server(["ok"]) as server, open_engine(Compatible(server.url)) as engine:
        with pytest.raises(UsageError, match="price"):
            await engine.run(AGENT, "hi", budget=Budget(cost=1))
        priced = Compatible(server.url, prices={"small": Price(input=1000, output=2000)})
        usage = (await engine.run(AGENT, "hi", budget=Budget(cost=1), provider=priced)).usage
    assert usage.cost == pytest.approx(usage.input_tokens / 1000 + usage.output_tokens / 500)
    assert usage.cost > 0
