"""CTranslate2 in int8 behind a micro-batcher, on the HTTP stack of `depthplug serve`.

A replica that is free takes all that waits, up to a batch: the oldest request, and those nearest to
it in length. Each request is answered as soon as its batch ends.
"""

import argparse
import asyncio
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import uvicorn
from fastapi import FastAPI, Request
from tokenizers import Tokenizer

_Waiting = tuple[list[str], asyncio.Future[list[str]]]


def new_app(args: argparse.Namespace) -> FastAPI:
    sys.modules["torch"] = None  # type: ignore[assignment]  # Only its converters need that.
    import ctranslate2

    tokenizer, threads = Tokenizer.from_file(args.tokenizer), args.threads // args.replicas
    with ThreadPoolExecutor(1) as loader:  # See systems.py.
        settings = {
            "compute_type": "int8",
            "inter_threads": args.replicas,
            "intra_threads": threads,
        }
        model = loader.submit(ctranslate2.Translator, args.model, **settings).result()
    app, waiting, workers = FastAPI(), list[_Waiting](), set[asyncio.Task[None]]()

    async def work() -> None:
        while waiting:
            length = len(waiting[0][0])
            batch = sorted(waiting, key=lambda one: abs(len(one[0]) - length))[: args.batch_size]
            for one in batch:
                waiting.remove(one)
            sources = [one[0] for one in batch]
            found = await asyncio.to_thread(model.translate_batch, sources, beam_size=args.beam)
            for (_, future), result in zip(batch, found, strict=True):
                future.set_result(result.hypotheses[0])
        workers.discard(asyncio.current_task())

    @app.post("/translate")
    async def translate(request: Request) -> dict[str, str]:
        source = tokenizer.encode(args.prompt + (await request.json())["q"]).tokens
        waiting.append((source, future := asyncio.get_running_loop().create_future()))
        if len(workers) < args.replicas:
            workers.add(asyncio.create_task(work()))
        output = [tokenizer.token_to_id(one) or 0 for one in await future]
        return {"translatedText": tokenizer.decode(output)}

    return app


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in "model", "tokenizer", "prompt":
        parser.add_argument(name)
    for name in "beam", "threads", "replicas", "batch_size":
        parser.add_argument(name, type=int)
    application, listener = new_app(parser.parse_args()), socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(f"listening on http://127.0.0.1:{listener.getsockname()[1]}", file=sys.stderr, flush=True)
    uvicorn.Server(uvicorn.Config(application, log_config=None, access_log=False)).run([listener])
