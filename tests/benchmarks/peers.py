"""The peers' recipes in plain PyTorch, as their authors would run them. Nothing here uses the engine.

    python -m tests.benchmarks.peers RECIPE FILE SEED

prints one JSON object.
"""

import json
import math
import random
import sys
import time
from contextlib import nullcontext
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional as F

CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def names(path, context):
    """makemore's train and validation examples, and the size of its vocabulary."""
    words = path.read_text().splitlines()
    ids = {letter: n + 1 for n, letter in enumerate(sorted(set("".join(words))))}
    random.Random(42).shuffle(words)

    def examples(part):
        rows = []
        for word in part:
            padded = [*[0] * context, *(ids[letter] for letter in word), 0]
            rows += [padded[n : n + context + 1] for n in range(len(word) + 1)]
        table = torch.tensor(rows)
        return table[:, :-1].contiguous(), table[:, -1].contiguous()

    first, second = int(0.8 * len(words)), int(0.9 * len(words))
    return examples(words[:first]), examples(words[first:second]), len(ids) + 1


def descend(logits_of, weights, inputs, targets, drop_at):
    """The course's loop."""
    history = []
    for step in range(200_000):
        chosen = torch.randint(len(inputs), (32,))
        loss = F.cross_entropy(logits_of(inputs[chosen]), targets[chosen])
        for weight in weights:
            weight.grad = None
        loss.backward()
        for weight in weights:
            weight.data -= (0.1 if step < drop_at else 0.01) * weight.grad
        history.append(loss.item())


def classic(path):
    """makemore part 2."""
    train, (inputs, targets), size = names(path, 3)
    shapes = (size, 10), (30, 200), (200,), (200, size), (size,)
    weights = table, w1, b1, w2, b2 = [torch.randn(shape, requires_grad=True) for shape in shapes]

    def logits_of(x):
        return torch.tanh(table[x].view(-1, 30) @ w1 + b1) @ w2 + b2

    descend(logits_of, weights, *train, drop_at=100_000)
    return {"val_loss": F.cross_entropy(logits_of(inputs), targets).item()}


def with_batch_norm(path, context, embedding, widths, hidden, momentum, drop_at, output_gain):
    """Each layer reads so many numbers side by side. torch's own batch norm is quicker than the course's."""
    train, (inputs, targets), size = names(path, context)
    table, output = nn.Embedding(size, embedding), nn.Linear(hidden, size)
    layers = [nn.Linear(width, hidden, bias=False) for width in widths]
    norms = nn.ModuleList(nn.BatchNorm1d(hidden, momentum=momentum) for _ in widths)
    for layer, gain in (*((each, 1) for each in layers), (output, output_gain)):
        nn.init.normal_(layer.weight, std=gain / math.sqrt(layer.in_features))

    def logits_of(x):
        x = table(x)
        for layer, norm in zip(layers, norms, strict=True):
            x = torch.tanh(norm(layer(x.view(-1, layer.in_features))))
        return output(x)

    descend(logits_of, list(nn.ModuleList([table, *layers, norms, output]).parameters()), *train, drop_at)
    norms.eval()
    return {"val_loss": F.cross_entropy(logits_of(inputs), targets).item()}


def batchnorm(path):
    """makemore part 3."""
    return with_batch_norm(path, 3, 10, [30], 200, 0.001, 100_000, output_gain=0.14)


def wavenet(path):
    """makemore part 5."""
    return with_batch_norm(path, 8, 24, [48, 256, 256], 128, 0.1, 150_000, output_gain=0.1)


class Block(nn.Module):
    def __init__(self, width, heads, dropout):
        super().__init__()
        self.heads, self.drop = heads, nn.Dropout(dropout)
        self.norms = nn.ModuleList(nn.LayerNorm(width, bias=False) for _ in range(2))
        sizes = {"qkv": (1, 3), "attention_out": (1, 1), "up": (1, 4), "mlp_out": (4, 1)}
        for name, (inputs, outputs) in sizes.items():
            self.add_module(name, nn.Linear(inputs * width, outputs * width, bias=False))

    def forward(self, x):
        parts = self.qkv(self.norms[0](x)).chunk(3, -1)
        q, k, v = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        y = F.scaled_dot_product_attention(q, k, v, dropout_p=self.drop.p * self.training, is_causal=True)
        x = x + self.drop(self.attention_out(y.transpose(1, 2).flatten(2)))
        return x + self.drop(self.mlp_out(F.gelu(self.up(self.norms[1](x)))))


class PlainGPT(nn.Module):
    def __init__(self, vocabulary, layers=4, heads=4, width=128, context=64, dropout=0.0):
        super().__init__()
        self.tokens, self.places = nn.Embedding(vocabulary, width), nn.Embedding(context, width)
        blocks = (Block(width, heads, dropout) for _ in range(layers))
        self.body = nn.Sequential(nn.Dropout(dropout), *blocks, nn.LayerNorm(width, bias=False))
        for name, weight in self.named_parameters():
            if weight.dim() == 2:
                nn.init.normal_(weight, std=0.02 / (math.sqrt(2 * layers) if "_out" in name else 1))

    def forward(self, x, only_last=False):
        states = self.body(self.tokens(x) + self.places.weight[: x.shape[1]])
        return (states[:, -1] if only_last else states) @ self.tokens.weight.T


def nanogpt(path, device="cpu", steps=2000, batch=12, context=64, **shape):
    """nanoGPT's CPU recipe. On a GPU it is compiled and runs in bf16, as nanoGPT does."""
    text = path.read_text()
    ids = {letter: n for n, letter in enumerate(sorted(set(text)))}
    data = torch.tensor([ids[letter] for letter in text])
    train, val = data[: int(0.9 * len(data))], data[int(0.9 * len(data)) :].to(device)
    model = PlainGPT(len(ids), context=context, **shape).to(device)
    groups = [
        {"params": [p for p in model.parameters() if p.dim() == dims], "weight_decay": decay}
        for dims, decay in ((2, 0.1), (1, 0.0))
    ]
    on_gpu = device == "cuda"
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=on_gpu or None)
    forward = torch.compile(model) if on_gpu else model
    precision = torch.autocast("cuda", torch.bfloat16) if on_gpu else nullcontext()

    @torch.no_grad()
    def validate():
        model.eval()
        whole = (len(val) - 1) // context * context
        pairs = zip(*(val[n : whole + n].view(-1, context).split(32) for n in (0, 1)), strict=True)
        with precision:
            total = sum(
                F.cross_entropy(model(x).flatten(0, 1), y.flatten(), reduction="sum") for x, y in pairs
            )
        model.train()
        return total.item() / whole

    scores = []
    for step in range(steps):
        cosine = 1e-4 + 9e-4 * (1 + math.cos(math.pi * (step - 100) / (steps - 100))) / 2
        for group in optimizer.param_groups:
            group["lr"] = 1e-3 * (step + 1) / 101 if step < 100 else cosine
        rows = train[torch.randint(len(train) - context, (batch, 1)) + torch.arange(context + 1)].to(device)
        with precision:
            loss = F.cross_entropy(forward(rows[:, :-1]).flatten(0, 1), rows[:, 1:].flatten())
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        if on_gpu and step % 250 == 249:  # the GPU recipe overfits, and reports its best
            scores.append(validate())
    return {"val_loss": min([*scores, validate()])}


def nanogpt_gpu(path):
    return nanogpt(path, "cuda", 5000, 64, 256, layers=6, heads=6, width=384, dropout=0.2)


@torch.no_grad()
def sampling(path, count=1000):
    """The whole context is recomputed for each token."""
    model, tokens = PlainGPT(65).eval(), torch.zeros(1, 1, dtype=torch.long)
    started = time.perf_counter()
    for _ in range(count):
        probabilities = model(tokens[:, -64:], only_last=True).softmax(-1)
        tokens = torch.cat([tokens, torch.multinomial(probabilities, 1)], 1)
    return {"tokens_per_second": count / (time.perf_counter() - started)}


def fine_tuning(path, steps=3):
    """GPT-1 in transformers: fp32, random batches of 32, and the paper's L2 + 0.5 L1."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    name = "openai-community/openai-gpt"
    model, tokenizer = AutoModelForCausalLM.from_pretrained(name).train(), AutoTokenizer.from_pretrained(name)
    head = nn.Linear(768, 2)
    optimizer = torch.optim.AdamW([*model.parameters(), *head.parameters()], 1e-5)
    rows = [line.split("\t") for line in path.read_text().splitlines()]
    for step in range(1 + steps):
        if step == 1:
            started = time.perf_counter()
        chosen = [rows[index] for index in torch.randint(len(rows), (32,))]
        # Any two tokens cost the same as a start and an extract token.
        encoded = [torch.tensor([1, *tokenizer.encode(text), 2]) for text, _ in chosen]
        labels = nn.utils.rnn.pad_sequence(encoded, batch_first=True, padding_value=-100)
        output = model(labels.clamp(min=0), labels=labels, output_hidden_states=True)
        logits = head(output.hidden_states[-1][range(32), [len(each) - 1 for each in encoded]])
        (
            F.cross_entropy(logits, torch.tensor([int(label) for _, label in chosen])) + output.loss / 2
        ).backward()
        optimizer.step()
        optimizer.zero_grad()
    return {"per_second": 32 * steps / (time.perf_counter() - started)}


def chat_sampling(_, count=100):
    """In whichever is quicker here: the published bf16, or fp32."""
    from transformers import AutoModelForCausalLM

    rates = []
    for dtype in (torch.bfloat16, torch.float32):
        model = AutoModelForCausalLM.from_pretrained(CHAT_MODEL, dtype=dtype)
        for tokens in (3, count):
            started = time.perf_counter()
            model.generate(torch.arange(100, 130)[None], min_new_tokens=tokens, max_new_tokens=tokens)
        rates.append(count / (time.perf_counter() - started))
    return {"per_second": max(rates)}


def chat_tuning(path, steps=10):
    """peft, as the preset chat-lora: rank 8 on every linear layer, and batches of 4."""
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM, AutoTokenizer

    has_bf16 = torch.backends.cpu.get_cpu_capability() != "AVX2"
    base = AutoModelForCausalLM.from_pretrained(CHAT_MODEL, dtype="auto" if has_bf16 else torch.float32)
    model = get_peft_model(base, LoraConfig(r=8, target_modules="all-linear")).train()
    optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], 1e-3)
    tokenizer = AutoTokenizer.from_pretrained(CHAT_MODEL)
    rows = [json.loads(line)["messages"] for line in path.read_text().splitlines()]
    for step in range(2 + steps):
        if step == 2:
            started = time.perf_counter()
        chosen = [rows[index] for index in torch.randint(len(rows), (4,))]
        batch = tokenizer.apply_chat_template(chosen, padding=True, return_tensors="pt")
        model(**batch, labels=batch["input_ids"]).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return {"per_second": 4 * steps / (time.perf_counter() - started)}


if __name__ == "__main__":
    recipe, file, seed = sys.argv[1:]
    torch.manual_seed(int(seed))
    print(json.dumps(globals()[recipe](Path(file))))
