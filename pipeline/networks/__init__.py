"""The frozen networks. Only their definitions import torch, so a compiled run starts without it."""
