"""Fine-tunes the pretrained MiniLM with LoRA under transformers' Trainer. `--compile` sets its `torch_compile`."""

import random
import sys
import tempfile
import time

from peft import LoraConfig, get_peft_model
from transformers import AutoModelForSequenceClassification, AutoTokenizer, Trainer, TrainingArguments, set_seed

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
THINGS = ["the concert", "this recording", "the second movement", "her encore", "the old organ in the town hall"]
VERDICTS = [["dull", "out of tune", "far too long"], ["lovely", "full of life", "a delight from start to end"]]

start = time.perf_counter()
set_seed(0)
tokenizer = AutoTokenizer.from_pretrained(MODEL)
labels = [random.randrange(2) for _ in range(1200)]
texts = [f"{random.choice(THINGS)} was {random.choice(VERDICTS[label])}" for label in labels]
examples = [{**tokenizer(text), "label": label} for text, label in zip(texts, labels, strict=True)]
lora = LoraConfig(task_type="SEQ_CLS", r=8, lora_dropout=0.05, target_modules=["query", "value"])
model = get_peft_model(AutoModelForSequenceClassification.from_pretrained(MODEL), lora)

with tempfile.TemporaryDirectory() as folder:
    arguments = TrainingArguments(
        folder,
        num_train_epochs=1,
        per_device_train_batch_size=8,
        learning_rate=3e-4,
        logging_steps=30,
        disable_tqdm=True,
        use_cpu=True,
        torch_compile="--compile" in sys.argv,
    )
    trainer = Trainer(model, arguments, train_dataset=examples, eval_dataset=examples[:80], processing_class=tokenizer)
    trainer.train()
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    print("result: losses", *(f"{loss:.4f}" for loss in [*losses, trainer.evaluate()["eval_loss"]]))
print(f"took {time.perf_counter() - start:.2f} s")
