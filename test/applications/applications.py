"""Published applications, each called as its own documentation shows. None of them knows of ATLAS.

An application is a generator. It prepares its inputs and yields nothing; then it loads its models, and yields a named
call for each size of input. A call returns what must be equal, and numbers that must be close.

    applications.py NAME onnxruntime|atlas RESULTS.json
"""

import functools
import json
import logging
import statistics
import sys
import time
from pathlib import Path

import numpy as np

RATE = 16000
LATER_CALLS = 5


def speech(seconds):
    """Synthetic syllables, in phrases of two seconds with a second of faint noise between them."""
    random, count = np.random.default_rng(0), round(seconds * RATE)
    time_s = np.arange(count) / RATE
    pitch = 120 + 25 * np.sin(2 * np.pi * 0.7 * time_s) + 8 * np.sin(2 * np.pi * 3.1 * time_s)
    phase = 2 * np.pi * np.cumsum(pitch) / RATE
    vowels = np.array([(730, 1090, 2440), (270, 2290, 3010), (530, 1840, 2480), (570, 840, 2410), (300, 870, 2240)])
    syllables = vowels[random.integers(len(vowels), size=round(4 * seconds) + 2)]
    formants = [np.interp(4 * time_s, np.arange(len(syllables)), column) for column in syllables.T]
    voice = np.zeros(count)
    for harmonic in range(1, 30):
        gain = sum(1 / (1 + ((harmonic * pitch - formant) / 70) ** 2) for formant in formants)
        voice += gain * np.sin(harmonic * phase) / harmonic**0.5
    loudness = np.abs(np.sin(4 * np.pi * time_s)) ** 0.5 * (time_s % 3 < 2)
    return np.float32(0.2 * voice * loudness + 1e-3 * random.standard_normal(count))


def magika():
    from magika import Magika

    # NumPy's folder has Python, C, Fortran, tables and libraries, and doesn't change with this project.
    files = sorted(Path(np.__file__).parent.rglob("*"))
    files = [path for path in files if path.is_file() and "__pycache__" not in path.parts]
    yield
    model = Magika()

    def identify(count):
        results = model.identify_paths(files[:: len(files) // count][:count])
        return [str(result.output.label) for result in results], [result.score for result in results]

    for count in (1, 10, 100):
        yield f"{count} file{'s' * (count > 1)}", functools.partial(identify, count)


def faster_whisper():
    """Its only ONNX model is the voice detector, which it runs before it transcribes."""
    from faster_whisper import vad

    audio = speech(64)
    yield
    model = vad.get_vad_model()

    def detect(samples):
        return vad.get_speech_timestamps(samples, vad.VadOptions(min_silence_duration_ms=300)), model(samples)

    for seconds in (4, 16, 64):
        yield f"{seconds} s", functools.partial(detect, audio[: seconds * RATE])


def silero_vad():
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    audio = torch.from_numpy(speech(30))
    yield
    model = load_silero_vad(onnx=True)

    def detect(samples, rate):
        segments = get_speech_timestamps(samples, model, sampling_rate=rate) if samples.ndim == 1 else None
        return segments, model.audio_forward(samples, rate)

    yield "3 s at 16 kHz", functools.partial(detect, audio[: 3 * RATE], RATE)
    yield "30 s at 16 kHz", functools.partial(detect, audio, RATE)
    yield "30 s at 8 kHz", functools.partial(detect, audio[::2].contiguous(), RATE // 2)
    yield "5 streams of 6 s", functools.partial(detect, audio.reshape(5, -1), RATE)


def piper():
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    paths = [hf_hub_download("rhasspy/piper-voices", name + suffix) for suffix in ("", ".json")]
    yield
    voice = PiperVoice.load(*paths)

    def say(text):
        chunks = voice.synthesize(text, SynthesisConfig(noise_scale=0.0, noise_w_scale=0.0))
        samples = np.concatenate([chunk.audio_float_array for chunk in chunks])
        return len(samples), samples

    for text in (
        "Hello.",
        "The quick brown fox jumps over the lazy dog.",
        "It was the best of times, it was the worst of times, it was the age of wisdom, it was the age of foolishness, "
        "it was the epoch of belief, it was the epoch of incredulity.",
    ):
        words = len(text.split())
        yield f"{words} word{'s' * (words > 1)}", functools.partial(say, text)


def rapidocr():
    import cv2
    from rapidocr import RapidOCR

    def page(height, width):
        image = np.full((height, width, 3), 255, np.uint8)
        words = ["Invoice", "2048", "total", "due", "on", "Monday", "at", "the", "north", "gate"]
        for line, y in enumerate(range(50, height - 10, 90)):
            text = " ".join(np.roll(words, -3 * line)[: width // 150 - line % 2])
            cv2.putText(image, text, (10, y), cv2.FONT_HERSHEY_SIMPLEX, 1.1, (0, 0, 0), 2)
        return image

    pages = [page(*size) for size in ((200, 300), (480, 640), (750, 1100))]
    logging.disable(logging.WARNING)
    yield
    reader = RapidOCR()

    def read(image):
        result = reader(image)
        return [result.txts, result.boxes.round().tolist()], result.scores

    for image in pages:
        yield f"{image.shape[0]} x {image.shape[1]}", functools.partial(read, image)


APPLICATIONS = {run.__name__.replace("_", "-"): run for run in (rapidocr, magika, silero_vad, faster_whisper, piper)}


def seconds_of(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def main(name, engine, output):
    if engine == "atlas":
        import atlas.onnxruntime

        atlas.onnxruntime.install()
    calls = APPLICATIONS[name]()
    next(calls)
    results, start = {}, time.perf_counter()
    for label, call in calls:
        exact, close = call()
        first = time.perf_counter() - start  # The first of all has the loading too.
        later = statistics.median(seconds_of(call) for _ in range(LATER_CALLS))
        results[label] = {"exact": exact, "close": np.ravel(close).tolist(), "first_s": first, "later_s": later}
        start = time.perf_counter()
    Path(output).write_text(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
