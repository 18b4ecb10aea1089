"""Programs that use what today's Python offers record and replay as they are."""

import inspect
import json
from typing import Annotated

import pydantic
import pytest

import harness
from harness import InputError, Suite, pytest_plugin, read_models
from harness.encoding import dumps
from harness.services.fingerprint import fingerprint_in_file


def test_a_recorded_function_may_name_types_that_only_a_checker_imports(project):
    project.write(
        "till.py",
        """
        from typing import TYPE_CHECKING
        from pydantic import BaseModel
        import harness

        if TYPE_CHECKING:
            from billing import Invoice, Sku

        @harness.recorded
        def price(sku: Sku) -> Price:
            return Price(cents=5)

        @harness.recorded
        def invoices(sku: Sku) -> list[Invoice]:
            return [{"number": 7}]

        class Price(BaseModel):
            cents: int

        suite = harness.Suite("till", cases=[{"id": "a"}])

        @suite.case
        async def buys(ctx: Unimported, case: Unimported):
            assert price("x").cents == 5
            assert invoices("x") == [{"number": 7}]
        """,
    )
    assert project.run("record", "till.py")["digest"] == project.run("replay", "till.py")["digest"]


def test_a_suite_may_import_its_neighbour_lazily(project, server):
    project.write("suites/wording.py", "QUESTION = 'Say it.'")
    project.write(
        "suites/late.py",
        """
        lazy import wording
        from harness import Suite
        suite = Suite("late", cases=[{"id": "a"}])

        @suite.case
        async def asks(ctx, case):
            assert (await ctx.chat(wording.QUESTION)).text
        """,
    )
    assert project.run("record", "suites/late.py")["digest"] == project.run("replay", "suites/late.py")["digest"]
    assert [asked.prompt for asked in server.asked] == ["Say it."]


def test_a_new_field_of_the_syntax_tree_is_no_edit_of_a_function(project):
    source = "def tool():\n    import json\n    return json\n"
    # Cassettes hold this hash, which an older Python gave.
    assert fingerprint_in_file(project.write("tool.py", source), "tool") == "source:199a03266dc5"


def test_a_frozendict_is_a_dict_wherever_one_is_taken(project, server):
    project.write(
        "cold.py",
        """
        import harness
        from harness import match
        from kind import mapping
        suite = harness.Suite("cold", cases=[mapping(id="a", limits=mapping(most=2), seen=[])])

        @harness.recorded
        def look_up(query):
            return mapping(found=query["word"])

        @suite.case
        async def asks(ctx, case):
            assert case["seen"] == []
            case["seen"].append("once")
            await ctx.chat([mapping(role="user", content="Say it.")])
            ctx.verdict("limits", expected=mapping(most=2), actual=case["limits"])
            ctx.verdict("found", expected=mapping(found=match.Contains("x")), actual=look_up(mapping(word="xy")))
        """,
    )
    project.write("kind.py", "mapping = dict")
    recorded = project.spawn("record", "cold.py", "--repeat", "2", "--format", "json").json[0]
    project.write("kind.py", "mapping = frozendict")
    assert project.spawn("replay", "cold.py", "--format", "json").json[0]["digest"] == recorded["digest"]


def test_a_column_typed_by_a_type_statement_reads_as_the_type_itself(project):
    type Tags = list[str]
    type Maybe[T] = T | None
    type Tree = dict[str, Tree] | int

    class Aliased(pydantic.BaseModel):
        id: int
        tags: Tags
        size: Maybe[int] = None
        tree: Tree

    file = project.write("rows.csv", 'id,tags,size,tree\n1,"[""a"", ""b""]",,3\n2,c,4,"{""x"": 1}"\n')
    assert [row.model_dump() for row, _ in read_models(file, Aliased)] == [
        {"id": 1, "tags": ["a", "b"], "size": None, "tree": 3},
        {"id": 2, "tags": ["c"], "size": 4, "tree": {"x": 1}},
    ]


def test_a_setting_typed_by_a_type_statement_takes_a_list(project):
    project.write(
        "tagged.py",
        """
        from pydantic import BaseModel
        from harness import Suite

        type Tags = list[str]

        class Settings(BaseModel):
            tags: Tags = []

        suite = Suite("tagged", cases=[{"id": "a"}], settings=Settings)

        @suite.case
        async def has_tags(ctx, case):
            assert ctx.settings.tags == ["a", "b"]
        """,
    )
    assert project.run("record", "tagged.py", "--set", "tags=a,b")["passed"] == 1


def test_a_secret_setting_is_refused_behind_a_type_statement():
    type Key = pydantic.SecretStr

    class Settings(pydantic.BaseModel):
        key: Key

    with pytest.raises(InputError, match=r"key of suite .* is a secret"):
        Suite("secret", cases=[], settings=Settings)


def test_a_framework_can_read_the_signature_of_anything_public():
    public = {name: getattr(harness, name) for name in harness.__all__}
    public |= {"ctx": inspect.unwrap(pytest_plugin.ctx), "suite_tests": pytest_plugin.suite_tests}
    for owner in filter(inspect.isclass, list(public.values())):
        public |= {f"{owner.__name__}.{name}": member for name, member in vars(owner).items()}
    unreadable = []
    for name, function in public.items():
        if inspect.isfunction(function) and "._" not in name.removesuffix(".__init__"):
            try:
                inspect.signature(function)
            except NameError:
                unreadable.append(name)
    assert unreadable == []


@pytest.mark.parametrize("written", [["b"], ["c", "b", "a"]])
def test_a_set_that_a_model_writes_with_other_members_is_kept_whole(written):
    class Tagged(pydantic.BaseModel):
        tags: Annotated[set[str], pydantic.PlainSerializer(lambda _: written)]

    assert json.loads(dumps(Tagged(tags={"a", "b"}))) == {"tags": sorted(written)}
