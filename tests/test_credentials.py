"""Secrets in URLs and in scripts."""

import pytest

from toolpin import console, credentials


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("https://me:p@ss@example.org/a", "https://***@example.org/a"),
        ("https://example.org/t/ab-12345678/c", "https://example.org/t/***/c"),
        (
            "`https://example.org/a.whl?se=1&sig=f0` failed",
            "`https://example.org/a.whl?***` failed",
        ),
        ("git+https://example.org/a?rev=v1#f", "git+https://example.org/a?rev=v1#f"),
        ('["https://example.org","me@example.org"]', '["https://example.org","me@example.org"]'),
    ],
)
def test_a_message_hides_what_an_export_leaves_out(text, shown):
    assert console.printable(text) == shown
    assert (credentials.public(text) == text) == (shown == text)


@pytest.mark.parametrize(
    ("query", "is_secret"),
    [
        ("pat=madeup99", True),
        ("madeup99", True),
        ("code=madeupwithoutanydigit", True),
        *((one, True) for one in ("token=t", "a=1&private_token=t", "X-Amz-Signature=****")),
        *((one, True) for one in ("apiKey=t", "client_secret=t", "a=1;sig=t", "%74oken=t")),
        *((one, True) for one in ("k=madeup0123456789abc", "madeup0123456789abc")),
        *((one, False) for one in ("download=true", "raw=1", "inline=false", "ref_type=heads")),
        (f"rev={'a1' * 20}#{'a1' * 20}", False),
        ("subdirectory=packages/flash_attn2&branch=fix-token", False),
    ],
)
def test_a_query_is_a_login_if_it_has_a_secret(query, is_secret):
    url = f"https://example.org/a-1.0.tar.gz?{query}"
    assert credentials.has_login(url) == is_secret
    assert (query in credentials.masked(url)) != is_secret
    assert (query in credentials.public(url)) != is_secret


@pytest.mark.parametrize(
    "line",
    [
        "export HF_TOKEN=madeup0123",
        "  WANDB_API_KEY='madeup0123' python train.py",
        ': "${HF_TOKEN:=madeup0123}"',
        'export DB_PASSWORD="${DB_PASSWORD:-madeup}"',
        "db_password=madeup",
        '# AWS_SECRET_ACCESS_KEY = "madeup0123"',
        'login = "hf auth login --token madeup0123"',
        f"export HF=hf_{'madeup' * 5}",
        "curl https://example.org/a?token=madeup",
    ],
)
def test_a_secret_in_a_script_is_found(line):
    assert "madeup" not in credentials.first_in_script(line)


@pytest.mark.parametrize(
    "line",
    [
        'export HF_TOKEN="$(cat ~/.token)" WANDB_API_KEY=${MY_WANDB_KEY:-}',
        "export TOKENIZERS_PARALLELISM=false HF_TOKEN_PATH=/run/hf EOS_TOKEN='<|end_text|>'",
        "export GOOGLE_APPLICATION_CREDENTIALS=keys/account.json",
        'google-auth = ">=2.30.0,<3"\nget-token = "python get_token.py"',
        "python run.py --use-auth --output-dir out --sort-key accuracy --metric_key=eval_loss",
        "curl https://me:$PASSWORD@example.org/a?token=$TOKEN&id=madeup0123456789abc",
    ],
)
def test_a_script_may_name_a_secret(line):
    assert credentials.first_in_script(line) is None
