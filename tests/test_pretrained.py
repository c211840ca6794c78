"""Healthy models are never called defective. These download about 1.5 GB from Hugging Face."""

import pytest

pytestmark = pytest.mark.slow

SCRIPT = """
    import sys, torch, transformers
    name, trains = sys.argv[1], sys.argv[2] == "training"
    torch.manual_seed(0)
    model = transformers.AutoModel.from_pretrained(name).train(trains)
    if model.main_input_name == "input_ids":
        text = "The same weights gave other numbers on the second machine, and nobody could say why. " * 2
        inputs = transformers.AutoTokenizer.from_pretrained(name)([text, text.upper().lower()], return_tensors="pt")
    else:
        inputs = {"pixel_values": (torch.arange(2 * 3 * 224 * 224).reshape(2, 3, 224, 224) * 37 % 255 - 128) / 64}
    if trains:
        optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
        model(**inputs).last_hidden_state.sin().mean().backward()
        optimizer.step()
    else:
        with torch.no_grad():
            model(**inputs)
    """
MODELS = [
    "microsoft/resnet-50",
    "google-bert/bert-base-uncased",
    "openai-community/gpt2",
    "google/vit-base-patch16-224",
]


@pytest.mark.parametrize("mode", ["inference", "training"])
@pytest.mark.parametrize("name", MODELS)
def test_cpu_drift_in_a_pretrained_model_is_rounding(project, name, mode):
    project.write(SCRIPT)
    command = "python", "main.py", name, mode
    drift = "--set=cpu_isa=baseline", "--set=onednn=off", "--set=threads=1", "--set=attention=math"
    for folder, options in (("whole", ["--whole"]), ("sampled", [])):
        project.record(f"{folder}-a", *options, command=command)
        project.record(f"{folder}-b", *options, *drift, command=command)
        report = project.report("diff", f"{folder}-a", f"{folder}-b")

        assert report["numerics"]["class"] == "rounding"
