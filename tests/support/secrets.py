"""Made-up secrets. They are put together here, so that no scanner takes a file for a leak."""

import json
import re

from devexplorer.model import document
from devexplorer.model.codec import encode

SIGN = "fa4e"  # each has it all along, so that a part of one is found too
HUGGING_FACE = "hf" + "_" + f"{SIGN}X" * 7
WANDB = SIGN * 10
PASSWORD = f"not-real-{SIGN}"
TOKENS = {
    "Hugging Face": HUGGING_FACE,
    "OpenAI": "sk" + "-proj-" + f"{SIGN}X_{SIGN}Y{SIGN}" * 3,
    "Anthropic": "sk" + "-ant-api03-" + f"{SIGN}X" * 12,
    "GitHub": "ghp" + "_" + SIGN * 9,
    "GitHub, fine-grained": "github" + "_pat_" + f"{SIGN}X" * 10,
    "AWS key ID": "AK" + "IA" + SIGN.upper() * 4,
    "AWS secret key": f"{SIGN}X{SIGN}Y{SIGN}Z/{SIGN}X{SIGN}Y+{SIGN}X{SIGN}YzZz",
    "Google": "AI" + "za" + f"{SIGN}X" * 7,
    "Slack": "xox" + "b-1234-" + f"{SIGN}X" * 4,
    "JSON Web Token": ".".join(["ey" + "J" + SIGN * 3, SIGN * 4, SIGN * 2]),
    "Weights & Biases": WANDB,
    "Comet": f"{SIGN}X" * 5,
    "URL with a login": f"postgres://me:{PASSWORD}@db.example/runs",
    "signed URL": f"https://files.example/a.pt?X-Amz-Signature={SIGN}&sig={SIGN}%3D",
    "webhook": "https://hooks.slack" + f".com/services/T{SIGN}/B{SIGN}/{SIGN}",
}


def has_leaked(text):
    return SIGN in text.lower()


def without_ids(state):
    """Widgets' state without their random ids, which may hold the sign by chance."""
    return re.sub(r"(?<![0-9a-f])[0-9a-f]{32}(?![0-9a-f])", "", state)


def whole_file(machine):
    """A snapshot file with its secrets still in it, as earlier releases wrote them."""
    return json.dumps({"format": document.FORMAT, "version": document.VERSION, **encode(machine)})
