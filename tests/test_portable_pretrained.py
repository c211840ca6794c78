"""Real models give one result on every x86 set-up. These download about 1 GB from Hugging Face."""

from pathlib import Path

import pytest
from test_portable import OTHER_MACHINE, PORTABLE

pytestmark = pytest.mark.slow

SCRIPT = """
    import hashlib, sys, torch, transformers
    name = sys.argv[1]
    text = "The same weights gave other numbers on the second machine, and nobody could say why."
    if name == "pix2pix":
        from other_models import UNet
        model, images = UNet(), torch.randn(2, 3, 64, 64)
        loss = lambda: torch.nn.functional.l1_loss(model(images).tanh(), images.flip(3))
    else:
        kind = transformers.AutoModelForCausalLM if "gpt" in name else transformers.AutoModel
        model = kind.from_pretrained(name)
        if model.main_input_name == "input_ids":
            inputs = transformers.AutoTokenizer.from_pretrained(name)([text, text], return_tensors="pt")
        else:
            inputs = {"pixel_values": torch.randn(2, 3, 224, 224)}
        if "gpt" in name:
            for options in ({}, {"do_sample": True, "top_p": 0.9}, {"num_beams": 3}):
                print(model.generate(**inputs, max_new_tokens=12, pad_token_id=0, **options).tolist())
            loss = lambda: model(**inputs, labels=inputs["input_ids"]).loss
        else:
            loss = lambda: model(**inputs).last_hidden_state.sin().mean()
    optimizer = torch.optim.AdamW(model.train().parameters(), lr=1e-4)
    for _ in range(2):
        optimizer.zero_grad()
        loss().backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
    print(hashlib.sha256(b"".join(t.numpy().tobytes() for t in model.state_dict().values())).hexdigest())
    """


@pytest.mark.parametrize(
    "name", ["distilbert/distilgpt2", "microsoft/resnet-50", "google-bert/bert-base-uncased", "pix2pix"]
)
def test_a_model_trains_to_the_same_weights(project, name):
    project.write(SCRIPT)
    project.environment["PYTHONPATH"] = str(Path(__file__).parents[1] / "benchmarks")
    native_kernels = {key: value for key, value in OTHER_MACHINE.items() if "NUMBA" not in key}
    set_ups = (
        {"OMP_NUM_THREADS": "2"},
        {"OMP_NUM_THREADS": "1"},
        native_kernels | {"OMP_NUM_THREADS": "2"},
        OTHER_MACHINE,
    )

    assert (
        len(
            {
                project.output("samebits", "run", *PORTABLE, "python", "main.py", name, **variables)
                for variables in set_ups
            }
        )
        == 1
    )
