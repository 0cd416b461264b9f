"""Pictures that are no mammogram, each from 0 to 1."""

import cv2
import numpy as np


def patterns(rows=1024, columns=832, seed=0):
    random = np.random.default_rng(seed)
    down, across = np.mgrid[0 : 1 : rows * 1j, 0 : 1 : columns * 1j]
    outline = np.hypot((down - 0.5) / 0.45, across / 0.75) < 1
    disc = np.hypot((down - 0.5) * rows / columns, across - 0.5) < 0.35
    white = random.random((rows, columns))
    coarse = random.random((rows // 40, columns // 40))
    clouds = cv2.resize(coarse, (columns, rows), interpolation=cv2.INTER_CUBIC)
    squares = (np.floor(down * 12) + np.floor(across * 10)) % 2
    card = np.floor(down * 4) * 4 + np.floor(across * 4)
    plain = {
        "black": down * 0,
        "grey": down * 0 + 0.5,
        "white noise": white,
        "detector noise": random.normal(0.1, 0.03, down.shape),
        "salt": white > 0.97,
        "clouds": clouds,
        "sparse clouds": clouds * 2 - 1,
        "noise in one half": white * (across < 0.5),
        "noise in an outline": white * outline,
        "ramp": 1 - across,
        "ramp from halfway": 1 - 2 * across,
        "ramp down": down,
        "glow": 1 - np.hypot(down - 0.5, across) * 2,
        "steps": 1 - np.ceil(across * 8) / 8,
        "stripes": np.floor(across * 16) % 2,
        "waves": 0.5 + 0.5 * np.sin(down * 40),
        "rings": np.sin(np.hypot(down - 0.5, across - 0.5) ** 2 * 300),
        "squares": squares,
        "squares in an outline": (0.3 + 0.5 * squares) * outline,
        "flat outline": 0.6 * outline,
        "disc": 0.7 * disc,
        "cloudy disc": (0.3 + 0.4 * clouds) * disc,
        "block": (0.4 + 0.2 * clouds) * (across < 0.4) * (abs(down - 0.5) < 0.25),
        "card": card / 15 * (abs(across - 0.5) < 0.45) * (abs(down - 0.5) < 0.45),
        "page": _text(rows, columns, 1, 2),
        "dense page": _text(rows, columns, 0.6, 3),
        "paper": 1 - _text(rows, columns, 1, 2),
        "headline": _text(rows, columns, 6, 30),
        "text in an outline": (0.4 + 0.5 * _text(rows, columns, 1, 2)) * outline,
    }
    noise = random.normal(0, 0.01, down.shape)
    noisy = {f"{name} with noise": picture + noise for name, picture in plain.items()}
    return {name: np.clip(each * 1.0, 0, 1) for name, each in (plain | noisy).items()}


def _text(rows, columns, scale, thickness):
    page = np.zeros((1024, 832), np.uint8)
    for line in range(int(30 * scale), 1024, int(30 * scale)):
        words = "THIS IS NOT A MAMMOGRAM " * 4
        cv2.putText(page, words, (0, line), cv2.FONT_HERSHEY_SIMPLEX, scale, 255, thickness)
    return cv2.resize(page, (columns, rows), interpolation=cv2.INTER_AREA) / 255
