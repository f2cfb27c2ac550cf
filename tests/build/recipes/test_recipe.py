import pytest

from toolpin.build.recipes.known_recipes import KnownRecipes, built_in_folder
from toolpin.errors import ToolpinError, UsageError
from toolpin.toolchain.model import Toolchain

CUDA = Toolchain(nvcc="12.9.86")
CPU = Toolchain()
VALID = 'format = 1\nsources = ["k.cpp"]\n'


def names(choice):
    return [recipe.name for recipe in choice.recipes]


def test_every_key_is_read(sandbox):
    sandbox.write("mine/inc/a.h", "")
    source = sandbox.recipe(
        "mine",
        file="csrc/k.cu",
        description="Adds",
        include_dirs=["inc"],
        cxx_flags=["-DA=a b"],
        nvcc_flags=["--use_fast_math"],
        link_flags=["-lm"],
        openmp=True,
        requires=["other"],
    )
    recipe = sandbox.available.recipe("mine")
    assert (recipe.name, recipe.description, recipe.device) == ("mine", "Adds", "cuda")
    assert (recipe.sources, recipe.include_dirs) == ((source,), (recipe.folder / "inc",))
    assert recipe.cxx_flags + recipe.nvcc_flags == ("-DA=a b", "--use_fast_math")
    assert (recipe.link_flags, recipe.openmp, recipe.requires) == (("-lm",), True, ("other",))


def test_a_file_saved_on_windows_reads_the_same(sandbox):
    sandbox.recipe("mine")
    text = VALID + 'description = "Café"\n'
    sandbox.write("mine/recipe.toml", text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert sandbox.available.recipe("mine").description == "Café"


@pytest.mark.parametrize(
    ("text", "message", "hint"),
    [
        ('format = 1\nsorces = ["k.cpp"]', "`sorces` is not a known key", "mean `sources`"),
        (VALID + "cxx_flags = []", "`cxx_flags` is not a known key", "mean `cxx-flags`"),
        (VALID + "zzz = 1", "`zzz` is not a known key", "the keys are `format`"),
        ("[recipe]\n" + VALID, "`[recipe]` is not known", "no tables"),
        ("format = 2\nkind = 'torch'", "has format 2", "upgrade toolpin"),
        ("format = true", "`format` must be a whole number", "`format = 1`"),
        ("format = 0", "`format` cannot be 0", "`format = 1`"),
        ("", "`format` is missing", "`format = 1`"),
        ("format = 1", "`sources` lists no file", "`sources = ["),
        ('format = 1\nsources = "k.cpp"', "`sources` must be a list", "`sources = ["),
        ('format = 1\nsources = ["kk.cpp"]', "kk.cpp`, which is not a file", "mean `k.cpp`"),
        ('format = 1\nsources = ["k.h"]', "neither CUDA nor C++", "headers need no listing"),
        (VALID + 'include-dirs = ["x/y"]', "which is not a folder", "recipe's folder"),
        (VALID + 'openmp = "yes"', "`openmp` must be true or false", "`openmp = true`"),
        (VALID + "cxx-flags = [3]", "`cxx-flags` must list strings", "`cxx-flags = ["),
        (VALID + 'link-flags = ["a\\nb"]', "strings of one line", "`link-flags = ["),
        (VALID + 'nvcc-flags = ["-DA=$HOME"]', "hand to a shell", "in a header"),
        (VALID + 'requires = ["mien"]', "`mien`, which is not a recipe", "mean `mine`"),
        (VALID + 'optional = ["mien"]', "`optional` lists `mien`", "mean `mine`"),
        (VALID + 'requires = ["mine"]', "circle: mine -> mine", "starts with `_`"),
        (VALID + "openmp = yes", "line 3", "quotes"),
    ],
)
def test_a_mistake_is_named_with_its_file(sandbox, text, message, hint):
    sandbox.recipe("mine")
    file = sandbox.write("mine/recipe.toml", text)
    with pytest.raises(ToolpinError) as caught:
        sandbox.available.choose(["mine"], CUDA)
    assert str(file) in caught.value.message
    assert message in caught.value.message
    assert hint in caught.value.hint


@pytest.mark.parametrize(
    "name", ["my-kernel", "my kernel", "class", "2x", "bench", "_mine", "native_loader"]
)
def test_a_name_that_cannot_be_imported_is_refused(sandbox, name):
    sandbox.recipe(name)
    with pytest.raises(ToolpinError, match="cannot be a recipe"):
        sandbox.available.choose([], CUDA)


def test_requirements_come_first_and_once(sandbox):
    sandbox.recipe("a", requires=["c", "b"])
    sandbox.recipe("b", requires=["c"])
    sandbox.recipe("c", built_in=True)
    sandbox.recipe("unrelated", format=99)
    assert names(sandbox.available.choose(["a", "b", "a"], CUDA)) == ["c", "b", "a"]


def test_an_optional_recipe_is_built_where_it_can_be(sandbox):
    sandbox.recipe("gpu", file="k.cu")
    sandbox.recipe("host", optional=["gpu"])
    sandbox.recipe("top", optional=["host"])
    assert names(sandbox.available.choose(["top"], CUDA)) == ["top", "host", "gpu"]
    assert names(sandbox.available.choose(["top"], CPU)) == ["top", "host"]


def test_without_cuda_its_recipes_are_skipped_unless_named(sandbox):
    sandbox.recipe("host")
    sandbox.recipe("gpu", file="k.cu")
    sandbox.recipe("both", sources=[], requires=["host", "gpu"])
    choice = sandbox.available.choose([], CPU)
    assert (names(choice), choice.skipped) == (["host"], ["both", "gpu"])
    with pytest.raises(ToolpinError, match="`both` needs CUDA"):
        sandbox.available.choose(["host", "both"], CPU)


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("soft-max", "did you mean `softmax`?"),
        ("recipes/softmax/", "did you mean `softmax`?"),
        ("zzz", "the recipes are `softmax`"),
        ("draft", "has no `recipe.toml`"),
    ],
)
def test_an_unknown_recipe_gets_a_suggestion(sandbox, name, hint):
    sandbox.recipe("softmax")
    sandbox.write("draft/k.cpp", "")
    with pytest.raises(UsageError) as caught:
        sandbox.available.choose([name], CPU)
    assert hint in caught.value.hint


def test_a_copy_in_the_workspace_replaces_the_built_in_recipe_and_finds_its_headers(sandbox):
    sandbox.recipe("adam", built_in=True)
    core = sandbox.write("_core/csrc/core.h", "", built_in=True).parent
    shared = sandbox.write("_include/shared.h", "", built_in=True).parent
    source = sandbox.recipe("adam", include_dirs=["../_core/csrc"])
    (recipe,) = sandbox.available.choose([], CPU).recipes
    assert recipe.sources == (source,)
    assert sandbox.available.headers(recipe) == [core, shared]


def test_the_built_in_recipes_are_valid_and_count_once_in_this_repository():
    found = names(KnownRecipes(built_in_folder().parent).choose([], CUDA))
    assert {"cpu_adam", "fused_adam"} <= set(found)
    assert len(found) == len(set(found))
