"""Samples images from a diffusers pipeline, with several numbers of steps. The small U-Net has random weights."""

import time

import torch
from diffusers import DDPMPipeline, DDPMScheduler, UNet2DModel

start = time.perf_counter()
torch.manual_seed(0)
unet = UNet2DModel(
    sample_size=32,
    block_out_channels=(32, 64, 64),
    down_block_types=("DownBlock2D", "DownBlock2D", "AttnDownBlock2D"),
    up_block_types=("AttnUpBlock2D", "UpBlock2D", "UpBlock2D"),
)
pipeline = DDPMPipeline(unet.eval(), DDPMScheduler())
pipeline.set_progress_bar_config(disable=True)
for steps in (50, 100, 150, 200, 250):
    images = pipeline(generator=torch.manual_seed(steps), num_inference_steps=steps, output_type="np").images
    print(f"result: mean {images.mean():.4f}, spread {images.std():.4f}")
print(f"took {time.perf_counter() - start:.2f} s")
