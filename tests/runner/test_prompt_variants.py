"""Several prompts in one run: the names, requests and limits of each model's variants."""

import pytest
from support.input_errors import assert_input_error
from support.runs import make_dataset, make_model, run_baseline

import contract_eval as ce
from contract_eval.task.prompt_variants import read_prompt_files

LUNA = "openai/gpt-5.6-luna"
PROMPTS = {"strict": "Judge strictly.", "default": None}


def test_each_variant_sends_the_requests_of_a_run_with_its_prompt_alone(serve, tmp_path):
    server = serve()
    model = make_model(server, LUNA)
    custom_prompt_model = make_model(server, LUNA, name="own", prompt="Judge kindly.")
    data = make_dataset(2)
    run_baseline(data, [model, custom_prompt_model], tmp_path / "default")
    single = run_baseline(data, model, tmp_path / "strict", prompt=["Judge strictly."])
    expected_bodies = sorted(request.body for request in server.requests)
    server.requests.clear()

    grid = run_baseline(data, [model, custom_prompt_model], tmp_path / "grid", prompt=PROMPTS)

    assert sorted(request.body for request in server.requests) == expected_bodies
    assert list(single.manifest.models) == [LUNA]
    assert list(grid.manifest.models) == [f"{LUNA}@strict", f"{LUNA}@default", "own"]
    variant = grid.manifest.models[f"{LUNA}@strict"].variant
    assert (variant.model, variant.prompt) == (LUNA, "strict")
    forecast = ce.dry_run(data, model, prompt=PROMPTS, from_run=single)
    assert [model.requests for model in forecast.models.values()] == [0, 2]


def test_variants_share_the_limits_of_their_model(serve, tmp_path):
    server = serve(delay=0.02)
    model = make_model(server, LUNA, limits=ce.Limits(concurrency=3))
    run = run_baseline(make_dataset(6), model, tmp_path, prompt=["One.", "Two.", "Three."])
    assert list(run.manifest.models) == [f"{LUNA}@1", f"{LUNA}@2", f"{LUNA}@3"]
    assert len(server.requests) == 18
    assert server.peak_in_flight == 3


def test_prompt_files_are_named_by_stem_or_by_distinct_path(tmp_path):
    for name in ("a/prompt.txt", "b/prompt.txt", "short.md"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"Task {name} here.\n")
    study_path = tmp_path / "study.toml"
    study_path.write_text('prompt_file = ["a/prompt.txt", "b/prompt.txt", "short.md", "default"]')
    assert ce.read_study(study_path).prompt == {
        "a/prompt.txt": "Task a/prompt.txt here.",
        "b/prompt.txt": "Task b/prompt.txt here.",
        "short": "Task short.md here.",
        "default": None,
    }
    with assert_input_error("short.md is given twice"):
        read_prompt_files(["short.md", "./short.md"], tmp_path)


@pytest.mark.parametrize(
    ("options", "fragment"),
    [
        ({"prompt": []}, "`prompt` is empty"),
        ({"prompt": {"a": "Same.", "b": "Same."}}, "'a' and 'b' have the same text"),
        ({"prompt": ["a.txt", "b.txt"]}, "takes the text itself"),
        ({"prompt": PROMPTS, "prompts": {"baseline": "All."}}, "would not differ"),
    ],
)
def test_invalid_prompts_are_rejected(options, fragment):
    with assert_input_error(fragment):
        ce.dry_run(make_dataset(), LUNA, **options)
