"""Chats with the pretrained SmolLM2. A second thread generates, while the first takes the words as they come."""

import threading
import time

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, TextIteratorStreamer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

start = time.perf_counter()
tokenizer = AutoTokenizer.from_pretrained(MODEL)
model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
messages = []
for question in ("What is a fugue?", "Who wrote the most famous ones?", "How should I practise one?"):
    messages.append({"role": "user", "content": question})
    inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt", return_dict=True)
    streamer = TextIteratorStreamer(tokenizer, skip_prompt=True, skip_special_tokens=True, timeout=600)
    settings = {**inputs, "streamer": streamer, "max_new_tokens": 60, "do_sample": False}
    writer = threading.Thread(target=model.generate, kwargs=settings)
    writer.start()
    messages.append({"role": "assistant", "content": "".join(streamer)})
    writer.join()
    print(f"result: {messages[-1]['content']!r}")
print(f"took {time.perf_counter() - start:.2f} s")
