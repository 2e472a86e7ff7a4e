"""Trains stable-baselines3's PPO to balance a pole, and then lets the policy play."""

import time

import gymnasium
from stable_baselines3 import PPO

start = time.perf_counter()
agent = PPO("MlpPolicy", "CartPole-v1", seed=0, device="cpu")
agent.learn(8192)
print(f"result: mean reward {sum(episode['r'] for episode in agent.ep_info_buffer) / len(agent.ep_info_buffer):.2f}")

environment = gymnasium.make("CartPole-v1")
observation, _ = environment.reset(seed=0)
falls = 0
for _ in range(3000):
    action, _ = agent.predict(observation, deterministic=True)
    observation, _, has_fallen, is_over, _ = environment.step(int(action))
    falls += has_fallen
    if has_fallen or is_over:
        observation, _ = environment.reset()
print(f"result: {falls} falls")
print(f"took {time.perf_counter() - start:.2f} s")
