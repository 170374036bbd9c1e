"""What is taken for a secret, and what is not."""

import time

import pytest

from devexplorer.model.commands import masked
from devexplorer.model.errors import describe_error
from devexplorer.model.secrets import (
    code_without_secrets,
    has_secret,
    name_without_secrets,
    without_secrets,
)
from tests.support.secrets import HUGGING_FACE, PASSWORD, SIGN, TOKENS, has_leaked


@pytest.mark.parametrize("token", TOKENS.values(), ids=TOKENS)
def test_a_token_is_known_by_its_shape(token):
    assert has_secret(token)
    for text in (
        code_without_secrets(f"client = Client({token!r})"),
        code_without_secrets(f"x = 1  # {token}"),
        code_without_secrets(repr(f"%%bash\n{token}\n")),
        name_without_secrets(f"cache[{token!r}].weight"),
        describe_error(KeyError(f"{token} was refused")),
        masked(f"python serve.py {token}"),
    ):
        assert not has_leaked(text)
        assert "***" in text


@pytest.mark.parametrize(
    "form",
    [
        'login("@")',
        "huggingface_hub.login(token='@', add_to_git_credential=True)",
        'wandb.login(key="@")',
        'login(\n    "@",\n)',
        'get(url, auth=("@", "@"))',
        'connect(host="db", password="@")',
        'password: str = "@"',
        'password = (\n    "@"\n)',
        'secret = """@"""',
        'if passwd == b"@":',
        'from_pretrained("gpt2", token="@")',
        'OpenAI(api_key="@")',
        'client.apiKey = "@"',
        'settings = {"client_secret": "@", "lr": 0.1}',
        """body = '{"password": "@"}'""",
        'os.environ["HF_TOKEN"] = "@"',
        "os.environ['NEPTUNE_KEY']='@'",
        'os.environ.setdefault("NEPTUNE_KEY", "@")',
        'os.getenv("HF_TOKEN", "@")',
        'parser.add_argument("--api-key", type=str, default="@")',
        'run(["serve", "--token", "@"])',
        'headers = {"X": "Bearer @"}',
        'dsn = "host=db password=@ port=5"',
        "%env WANDB_API_KEY=@",
        "%env NEPTUNE_KEY @",
        "%set_env DB_PASSWORD = @",
        "!export NEPTUNE_KEY=@; python train.py",
        "!HF_TOKEN=@ python train.py",
        "!huggingface-cli login --token @",
        "!wandb login --relogin @",
        "!docker login -u me -p @",
        "!curl -u @ https://files.example",
        "!curl -H 'X-API-Key: @' https://files.example",
        "password: @",
        "get_ipython().run_line_magic('env', 'NEPTUNE_KEY @')",
        r"""get_ipython().run_cell_magic('time', '', 'x = "a"\nlogin(\'@\')\npassword = \'@\'')""",
        'password = "@',  # a file may have a line that was cut
        'login("@',
    ],
)
def test_a_value_is_known_by_its_name_and_only_it_is_masked(form):
    shown = code_without_secrets(form.replace("@", PASSWORD))
    assert shown == form.replace("@", "***")
    assert code_without_secrets(shown) == shown


def test_a_secret_of_several_lines_leaves_the_others_their_numbers():
    block = ["pem = '''-----BEGIN " + "PRIVATE KEY-----", SIGN * 3, SIGN * 2, "-----END'''"]
    code = [*block, 'password = """', SIGN, '"""', "train()"]
    shown = code_without_secrets("\n".join(code))
    assert not has_leaked(shown)
    assert shown.split("\n")[len(code) - 1 :] == ["train()"]


def test_in_a_message_a_password_is_not_taken_for_a_variable():
    assert without_secrets("refused (password=sesame, user=me)") == "refused (password=*** user=me)"


@pytest.mark.parametrize(
    "line",
    [
        "out = model.generate(**inputs, max_new_tokens=256, pad_token_id=tokenizer.eos_token_id)",
        'Tokenizer(pad_token="<pad>", eos_token="<|endoftext|>", unk_token="unknown_1")',
        'IMAGE_TOKEN = "<image_soft_token>"; token = "hello"',
        "tokenizer.pad_token=tokenizer.eos_token",
        "tokens = tokenizer(text)",
        "next_token=logits.argmax(-1)",
        "key = jax.random.key(0)",
        "key, subkey = jax.random.split(key=key)",
        "loss = model(batch['input_ids'], attention_mask=batch['attention_mask']).loss",
        'rows.sort(key="length"); LABEL_KEY = "labels"; key = "model.layers.0.mlp.up_proj.weight"',
        "per_device_train_batch_size_before_gradient_accumulation_2 = 8",
        "x = unpack_float4x2_as_uint8(y)",
        "model = Wav2Vec2ForSequenceClassification.from_pretrained('facebook/wav2vec2-base-960h')",
        "model = SeamlessM4Tv2ForTextToText(config)",
        'name = "Qwen/Qwen3-235B-A22B-Instruct-2507-FP8"',
        'name = "TheBloke/Mixtral-8x7B-Instruct-v0.1-GPTQ"',
        'path = hf_hub_download("sk-learn-models/iris", cache_dir=hf_datasets_cache_v2)',
        f'load("/root/.cache/huggingface/hub/models--gpt2/snapshots/{"0a1b" * 10}/config.json")',
        'protein = "MKTAYIAKQRQISFVKSHFSRQLEERLGLIEVQAPILSRVGDGTQDNLSGAEKAVQVKVKALPDAQFEVV"',
        'login(token=os.environ["HF_TOKEN"])',
        'login(userdata.get("HF_TOKEN"))',
        "connect(password=password, token=hf_token, api_key=args.api_key, use_auth_token=True)",
        'password = getpass("Password: "); print("token:", token, "done")',
        'columns = ["token", "label_of_token", "password", "username"]',
        "def connect(password: str, token: str | None = None):",
        'url = "https://huggingface.co/api/models?search=bert&limit=5"',
        "%env CUDA_VISIBLE_DEVICES=0,1",
        "%env TOKENIZERS_PARALLELISM=false",
        "!python train.py --tokenizer gpt2 --max-tokens 512 --token $HF_TOKEN",
    ],
)
def test_ordinary_code_stays(line):
    assert code_without_secrets(line) == line


@pytest.mark.parametrize(
    "name",
    [
        "sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n_tilesize128x128x64_warpgroupsize1x1x1",
        "_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_11FillFunctorIfEEEEviT0_T1_",
        "GPU-b1a2c3d4-0e5f-4a6b-8c7d-9e0f1a2b3c4d",
        f"/nix/store/{'0a1z' * 8}-cuda/lib/libcudart.so.12",
        "state['model.layers.0.self_attn.q_proj.weight']",
        "batch['token_type_ids']",
        "the first pass: an unexpected token came",
    ],
)
def test_ordinary_names_and_messages_stay(name):
    assert name_without_secrets(name) == without_secrets(name) == name


@pytest.mark.parametrize(
    "part",
    [
        *"a1-\\'\" \n",
        "aB3",
        "key=",
        "token='",
        "password ",
        "://",
        "a:",
        "login(",
        "--",
        "sk-",
        "?a",
    ],
)
def test_masking_takes_time_in_proportion_to_a_hostile_line(part):
    def seconds(length):
        line = f"{HUGGING_FACE} {part * (length // len(part))}("
        start = time.process_time()
        assert not has_leaked(code_without_secrets(line) + without_secrets(line))
        return time.process_time() - start

    assert seconds(40_000) < 25 * max(seconds(4_000), 0.02)
