"""The server as clients on loopback see it."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
from deep_translator import LibreTranslator
from libretranslatepy import LibreTranslateAPI

import depthplug
from depthplug.serving import service
from depthplug.translator.lanes import Lane
from tests.helpers import arguments, environment

FULL = {"encoder_depth": 3, "decoder_depth": 3, "beam": 5}


def post(address, **fields):
    return requests.post(f"{address}/translate", json=fields, timeout=60)


def metric(address, name):
    found = re.search(rf"^{re.escape(name)} (\S+)$", requests.get(f"{address}/metrics").text, re.M)
    return found and float(found[1])


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def opened(address, text, sent=None):
    """A connection with a request on it, of whose body so many bytes are `sent`."""
    connection, body = socket.create_connection(("127.0.0.1", address.split(":")[2])), text.encode()
    head = f"POST /translate HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body) + 2}\r\n\r\n"
    connection.sendall(head.encode() + (b"q=" + body)[:sent])
    return connection


@pytest.fixture
def gate(monkeypatch):
    """No step is taken until it is set."""
    event, turn = threading.Event(), Lane.turn
    monkeypatch.setattr(Lane, "turn", lambda lane: event.wait(60) and turn(lane))
    yield event
    event.set()


def test_two_client_libraries_get_what_translate_gives(
    start, checkpoint, translator, sources, tmp_path
):
    (key := tmp_path / "key").write_bytes("\ufeffgeheim ü\r\n".encode())
    address, expected = start(checkpoint, "--api-key-file", key), translator.translate(sources)
    first = LibreTranslateAPI(address, api_key="geheim ü")
    second = LibreTranslator("de", "en", api_key="geheim ü", custom_url=f"{address}/")
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda line: first.translate(line, "de", "en"), sources)) == expected
    assert second.translate_batch(sources[:3]) == expected[:3]
    assert first.languages() == [
        {"code": "de", "name": "German", "targets": ["en"]},
        {"code": "en", "name": "English", "targets": []},
    ]
    for given in {}, {"api_key": "geheim"}, {"api_key": ["x"]}:
        refused = post(address, q="a", **given)
        assert (refused.status_code, refused.json()) == (403, {"error": "Invalid API key"})


def test_the_protocol(start, checkpoint, translator, sources):
    address, (a, b), (x, y) = start(checkpoint), sources[:2], translator.translate(sources[:2])
    langs = {"source": "de-DE", "target": "en"}
    assert post(address, q=[a, "", b], **langs).json() == {
        "translatedText": [x, "", y],
        "setting": FULL,
    }
    assert post(address, q=f"{a}\r\n\n{b}\n").json()["translatedText"] == f"{x}\r\n\n{y}\n"
    assert post(address, q=[a]).json()["detectedLanguage"] == [
        {"language": "de", "confidence": 100}
    ]
    forms = {"data": {"q": [a, b], "format": ""}}, {"files": {"q": (None, a)}}, {"params": {"q": b}}
    found = [requests.post(f"{address}/translate", **one).json()["translatedText"] for one in forms]
    assert found == [[x, y], x, y]

    answer = post(address, q=a, alternatives=2, beam=1, decoder_depth=2).json()
    (ranked,) = translator.translate([a], nbest=3, beam=3, decoder_depth=2)
    assert [answer["translatedText"], *answer["alternatives"]] == [
        *dict.fromkeys(x for x, _ in ranked)
    ]
    assert answer["setting"] == {**FULL, "beam": 3, "decoder_depth": 2}

    page = '<p\n class="a">' + a.replace(" ", "\n  ", 1) + f"</p>\n<p>{b}</p>"
    found = post(address, q=page, format="html").json()["translatedText"]
    assert found == f'<p\n class="a">{x}</p>\n<p>{y}</p>'
    assert post(address, q="1 < 2", format="html").json()["translatedText"] == "1 &lt; 2"

    assert requests.get(f"{address}/health").json() == {"status": "ok"}
    route = requests.get(f"{address}/openapi.json").json()["paths"]["/translate"]["post"]
    assert route["requestBody"]["content"]["application/json"]["schema"]["required"] == ["q"]
    assert metric(address, 'depthplug_answers_total{setting="3+2b3"}') == 1
    assert requests.get(f"{address}/other").json() == {"error": "Not Found"}


def test_a_multilingual_model_serves_each_pair_or_the_one_named(start, latent_checkpoint):
    address, model = start(latent_checkpoint, "--max-len-b 5"), depthplug.load(latent_checkpoint)
    pairs = [one.split("-") for one in model.vocabulary.pairs]
    listed = requests.get(f"{address}/languages").json()
    assert sorted([one["code"], x] for one in listed for x in one["targets"]) == sorted(pairs)
    for source, target in pairs:
        found = post(address, q=["ein Hund"], source=source, target=target).json()["translatedText"]
        assert found == model.for_pair(source, target).translate(["ein Hund"], max_len_b=5)
    assert post(address, q="a").status_code == 400
    single = start(latent_checkpoint, f"-s {pairs[0][0]} -t {pairs[0][1]} --max-len-b 5")
    assert post(single, q="a").status_code == 200
    assert post(single, q="a", source=pairs[1][0], target=pairs[1][1]).status_code == 400


def test_bad_requests_get_a_reason_and_no_text_is_logged(start, checkpoint, caplog, monkeypatch):
    address, as_json = (
        start(checkpoint, "--max-request-bytes 100"),
        {"Content-Type": "application/json"},
    )
    for given, status, reason in (
        ({"json": {}}, 400, "missing q parameter"),
        ({"json": {"q": 7}}, 400, "q: "),
        ({"json": ["geheim"]}, 400, "no JSON object"),
        ({"json": {"q": "\ud800"}}, 400, "UTF-8"),
        ({"data": b'{"q": "geheim', "headers": as_json}, 400, "no JSON object"),
        ({"data": b"q=geheim%FF"}, 400, "UTF-8"),
        ({"files": {"q": ("a", "b")}}, 413, "100 bytes"),
        ({"json": {"q": "geheim", "format": "pdf"}}, 400, "format: "),
        ({"json": {"q": "geheim", "target": "fr"}}, 400, "fr is not supported"),
        ({"json": {"q": "geheim", "decoder_depth": 9}}, 400, "decoder-depth 9"),
        ({"json": {"q": "geheim", "beam": 17}}, 400, "beam: "),
        ({"json": {"q": "geheim " * 20}}, 413, "100 bytes"),
        ({"params": {"q": "geheim " * 20}}, 413, "100 bytes"),
        ({"data": iter([b"q=", b"geheim " * 20])}, 413, "100 bytes"),
    ):
        found = requests.post(f"{address}/translate", **given)
        assert (found.status_code, reason in found.json()["error"]) == (status, True), given
    with monkeypatch.context() as patch:
        patch.setattr(service, "_parts", lambda text, _: {}[text])
        assert post(address, q="geheim").status_code == 500
    assert "KeyError" in caplog.text
    assert "geheim" not in caplog.text
    assert post(address, q="geheim").status_code == 200


def test_a_full_queue_refuses_at_once_and_a_client_that_leaves_makes_room(start, checkpoint, gate):
    address = start(checkpoint, "--max-queue 2")
    with opened(address, "Hund"), opened(address, "Hund", sent=3):
        until(lambda: metric(address, "depthplug_queue") == 2)
        refused = post(address, q="Hund")
        assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
    until(lambda: metric(address, 'depthplug_requests_total{status="499"}') == 2)
    gate.set()
    assert post(address, q="Hund").status_code == 200


def test_a_burst_gets_faster_settings_and_then_the_best_again(
    start, checkpoint, gate, tmp_path, monkeypatch
):
    rows = [(3, 5, 30, 1), (3, 2, 29, 1.05), (2, 5, 25, 1.5), (3, 1, 28, 2), (1, 1, 20, 8)]
    cells = [
        {"encoder_depth": 3, "decoder_depth": m, "beam": beam, "bleu": bleu, "speedup": speed}
        for m, beam, bleu, speed in rows
    ]
    record = {"format_version": 1, "settings": {"beam": 5}, "cells": cells}
    (grid := tmp_path / "grid.json").write_text(json.dumps(record))
    monkeypatch.setattr(service.Service, "_seconds_alone", lambda *_: 100.0)
    address, text = start(checkpoint, "--max-p95-latency 400000 --frontier", grid), "Hund " * 24
    assert [x["beam"] for x in requests.get(f"{address}/settings").json()] == [5, 1, 1]
    with ThreadPoolExecutor(21) as pool:
        found = [pool.submit(post, address, q=text) for _ in range(20)]
        until(lambda: metric(address, "depthplug_queue") == 20)
        named = pool.submit(post, address, q=text, beam=2)
        gate.set()
    depths = [tuple(x.result().json()["setting"].values())[1:] for x in found]
    assert sorted(depths) == [(1, 1)] * 8 + [(3, 1)] * 8 + [(3, 5)] * 4
    assert named.result().json()["setting"] == {**FULL, "beam": 2}
    assert post(address, q=text).json()["setting"] == FULL


def test_the_command_listens_on_loopback_and_finishes_after_sigterm(
    checkpoint, translator, monkeypatch
):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    command = arguments(sys.executable, "-m depthplug serve", checkpoint, "--port 0 --device cpu")
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment()) as server:
        try:
            (address,) = re.findall(r"http://127.0.0.1:\d+", server.stderr.readline())
            with opened(address, "Hund", sent=3) as connection:
                until(lambda: metric(address, "depthplug_queue") == 1)
                server.send_signal(signal.SIGTERM)
                time.sleep(0.3)
                connection.sendall(b"und")
                answer = connection.makefile("rb").read().partition(b"\r\n\r\n")[2]
            assert [json.loads(answer)["translatedText"]] == translator.translate(["Hund"])
            assert server.communicate(timeout=60)[1] == ""
        finally:
            server.kill()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--max-p95-latency 5", "run `depthplug grid`"),
        ("--max-p95-latency 5 --beam 2", "leave --beam out"),
        ("--frontier /dev/null", "--frontier /dev/null is damaged"),
        ("--api-key-file /dev/null", "must have one line"),
        ("--max-queue 0", "--max-queue"),
        ("--decoder-depth 9", "--decoder-depth 9"),
    ],
)
def test_mistakes_in_the_flags(checkpoint, cli_error, flags, message):
    assert message in cli_error("serve", checkpoint, "--port 0", flags)


def test_a_port_that_is_taken(checkpoint, cli_error):
    with socket.create_server(("127.0.0.1", 0)) as other:
        assert "already in use" in cli_error(
            "serve", checkpoint, f"--port {other.getsockname()[1]}"
        )


@pytest.mark.skipif(not shutil.which("chromedriver"), reason="needs Chromium and its driver")
def test_the_page_in_a_browser(start, checkpoint, translator):
    from selenium import webdriver

    address, options = start(checkpoint), webdriver.ChromeOptions()
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync" + " no-sandbox" * (os.geteuid() == 0)
    for flag in *flags.split(), "host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1":
        options.add_argument(f"--{flag}")
    driver = webdriver.ChromeService(shutil.which("chromedriver"))
    text = "Der Hund <img src=x onerror=document.title=1>"
    with webdriver.Chrome(options, driver) as browser:
        browser.get(address)

        def part(name):
            return browser.find_element("id", name)

        until(lambda: part("target").text == "English")
        part("text").send_keys(text)
        until(lambda: [part("translation").text] == translator.translate([text]))
        assert re.fullmatch(r"\d+ ms with 3\+3 layers, beam 5", part("status").text)
        part("dial").send_keys(webdriver.Keys.END)
        until(lambda: part("status").text.endswith("3+1 layers, beam 1"))
        assert [part("translation").text] == translator.translate([text], decoder_depth=1, beam=1)
        assert not browser.find_elements("tag name", "img")
        assert browser.title == "depthplug"
