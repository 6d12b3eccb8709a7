import base64
import html
import io
import json
import os
import re
import shlex
import shutil
import subprocess
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image
from runs import arguments, metrics
from sklearn.metrics import average_precision_score

import reidjax
from reidjax.data.readers.layouts import read_dataset
from reidjax.reid.evaluation import RetrievalEvaluation
from reidjax.reid.report import findings
from reidjax.report.charts import HEIGHT, line_chart
from reidjax.report.page import write_page

NAMES = ["<script>document.title=1</script>", "=1+1", "\"'><img src=x>", "{{7*7}} &amp; 王"]


@pytest.fixture(scope="module")
def model(trained):
    return reidjax.load(trained, "float32")


@pytest.fixture(scope="module")
def scored(model, data):
    """An evaluation of people and cameras with awkward names, and its scores."""
    dataset = read_dataset(data.target)
    cameras = dict(zip(np.unique(dataset.gallery.cameras), NAMES, strict=True))
    query, gallery = (
        replace(
            split,
            people=np.array([f"<script>{person}" for person in split.people]),
            cameras=np.array([cameras[camera] for camera in split.cameras]),
        )
        for split in (dataset.query, dataset.gallery)
    )
    evaluation = RetrievalEvaluation(replace(dataset, query=query, gallery=gallery), model.encoder.size)
    return evaluation, evaluation.score(model)


def evaluation_report(path, model, scores, evaluation):
    write_page(path, "Evaluation", {"Model": model}, evaluation.sections(scores, []))


def section(page, name):
    return re.search(f'<section id="{name}">.*?</section>', page, re.DOTALL)[0]


def test_the_camera_table_and_the_matches_agree_with_a_dense_ranking(model, scored):
    evaluation, _ = scored
    query, gallery = evaluation.dataset.query, evaluation.dataset.gallery
    [by_camera], matches = findings(evaluation.latest)
    table, (samples, failures) = by_camera.blocks[1], (each.blocks[1:] for each in matches)
    cosines = model.embed(query.paths) @ model.embed(gallery.paths).T
    same = query.people[:, None] == gallery.people
    counted = ~(same & (query.cameras[:, None] == gallery.cameras))

    assert table.columns == [row.name for row in table.rows] == sorted(NAMES)
    for row in table.rows:
        columns = [True, *(gallery.cameras == camera for camera in table.columns)]
        for value, column in zip(row.percentages, columns, strict=True):
            kept = counted & column
            asked = np.flatnonzero((query.cameras == row.name) & (same & kept).any(axis=1))
            aps = [average_precision_score(same[one, kept[one]], cosines[one, kept[one]]) for one in asked]
            assert value == (pytest.approx(100 * np.mean(aps)) if aps else None)

    orders = np.argsort(np.where(counted, -cosines, np.inf), axis=1)
    first_ranks = np.take_along_axis(same, orders, axis=1).argmax(axis=1) + 1
    names = [os.path.relpath(path, evaluation.dataset.root) for path in (*query.paths, *gallery.paths)]
    for strip in samples + failures:
        one = names.index(strip.frames[0].name)
        assert [tile.rank for tile in strip.matches] == sorted({*range(1, 11), first_ranks[one]})
        for tile in strip.matches:
            row = orders[one, tile.rank - 1]
            assert (tile.name, tile.right) == (names[len(query) + row], same[one, row])
    failed = [names.index(strip.frames[0].name) for strip in failures]
    worst = [first_ranks[query.people == person].max() for person in set(query.people)]
    assert first_ranks[failed].tolist() == sorted((rank for rank in worst if rank > 1), reverse=True) != []


def test_the_drawn_curves_hold_the_scores(scored, tmp_path):
    evaluation, scores = scored
    evaluation_report(tmp_path / "page.html", "model", {"": scores}, evaluation)
    curves = []
    for svg in re.findall("<svg.*?</svg>", (tmp_path / "page.html").read_text("utf-8"), re.DOTALL):
        tree = ElementTree.fromstring(svg)
        points = np.array([pair.split(",") for pair in tree.find("polyline").get("points").split()], float)
        *ticks, _ = tree.iter("text")
        for column, (axis, anchor) in enumerate((("x", "middle"), ("y", "end"))):
            labels = [(tick.get(axis), tick.text) for tick in ticks if tick.get("text-anchor") == anchor]
            points[:, column] = np.polyval(np.polyfit(*np.array(labels, float).T, 1), points[:, column])
        curves.append(points)
    cmc, roc = curves
    expected = [(rank, scores[f"rank{rank}"]) for rank in (1, 5, 10)]
    np.testing.assert_allclose(cmc[[0, 4, 9]], expected, atol=0.1)
    area = np.trapezoid(roc[:, 1], roc[:, 0]) / 100
    assert area == pytest.approx(scores["verification"]["auc"], abs=0.1)


def test_any_series_fits_between_its_ticks():
    rng = np.random.default_rng(0)
    for _ in range(300):
        y = rng.choice([0, -3, 1e4]) + 10 ** rng.uniform(-9, 6) * rng.normal(size=5) * rng.integers(2)
        chart = line_chart("", "", range(5), y)
        ticks = np.array([float(label.replace(",", "")) for _, label in chart.y_ticks])
        assert 2 <= len(set(ticks)) == len(ticks) <= 7
        drawn = np.interp([point[1] for point in chart.points], [0, HEIGHT], ticks[[-1, 0]])
        np.testing.assert_allclose(drawn, y, rtol=0, atol=np.ptp(ticks) / 500)


def test_evaluate_writes_a_report_beside_its_json(trained, data, tmp_path, command):
    words = ("evaluate", trained, data.target, "--rerank", "--json", "--report")
    scores = json.loads(command(*words, tmp_path / "new" / "page.html").out)
    page = (tmp_path / "new" / "page.html").read_text("utf-8")
    assert f"<th>re-ranked</th><td>{scores['map']:.1f}</td><td>{scores['rank1']:.1f}</td>" in page
    rows = re.findall(r"<td>(\d+)</td>\s*<td class[^>]*>([\d.]+)", section(page, "cameras"))
    counts, maps = np.array(rows, float).T
    assert np.average(maps, weights=counts) == pytest.approx(scores["map"], abs=0.06)
    assert "must end in .html" in command(*words, trained / "model" / "model.json", status=2).err


def test_a_set_without_cameras_or_enough_people_for_pairs_has_a_report(model, data, tmp_path):
    dataset = read_dataset(data.target)
    query, gallery = (replace(split, cameras=None) for split in (dataset.query.take([0]), dataset.gallery))
    gallery = gallery.take(np.flatnonzero(gallery.people == query.people[0])[:2])
    evaluation = RetrievalEvaluation(replace(dataset, query=query, gallery=gallery), model.encoder.size)
    evaluation_report(tmp_path / "page.html", "model", {"": evaluation.score(model)}, evaluation)
    page = (tmp_path / "page.html").read_text("utf-8")
    assert re.findall('<section id="(.*?)"', page) == ["scores", "matches", "failures"]
    assert (page.count("<svg"), page.count("<img")) == (1, 3)


def test_a_search_report_shows_names_as_text_and_outlives_the_images(trained, tmp_path, command):
    (tmp_path / "crops").mkdir()
    colours = {"<script>.png": (200, 0, 0), "=1+1\n\x1b[2J.png": (0, 200, 0), '"><b>.png': (0, 0, 200)}
    for name, colour in (colours | {"gone.png": (9, 9, 9)}).items():
        Image.new("RGB", (30, 70), colour).save(tmp_path / "crops" / name)
    command("embed", trained, tmp_path / "crops", "--out", tmp_path / "crops.npz")
    (tmp_path / "crops" / "gone.png").unlink()
    words = ("--gallery", tmp_path / "crops.npz", "--query", tmp_path / "crops" / "<script>.png")
    printed = command("search", trained, *words, "--report", tmp_path / "page.html")
    assert "gone.png" in printed.err
    assert len(printed.out.splitlines()) == 6 and "\x1b" not in printed.out
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "<script" not in page and '"><b>.png' not in page and page.count("cannot be read") == 1
    pictures = re.findall('<img src="data:image/jpeg;base64,(.*?)" alt="([^"]*)">', page)
    assert len(pictures) == 4
    for content, name in pictures:
        colour = Image.open(io.BytesIO(base64.b64decode(content))).getpixel((9, 9))
        assert colour == pytest.approx(colours[os.path.basename(html.unescape(name))], abs=3)


def test_a_run_leaves_a_report_that_repeating_it_keeps(trained, data, tmp_path, command, monkeypatch):
    scored = []
    score = RetrievalEvaluation.score
    monkeypatch.setattr(RetrievalEvaluation, "score", lambda *given: scored.append(1) or score(*given))
    words = arguments("supervised", tmp_path, trained, data, {"source.rounds": 2, "source.passes": "none"})
    command(*words)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert re.findall('<section id="(.*?)"', page) == ["scores", "cameras", "training", "matches", "failures"]
    assert f"<td>{metrics(tmp_path)['scores']['supervised']['map']:.1f}</td>" in section(page, "scores")
    assert "<figcaption>loss</figcaption>" in section(page, "training")
    assert len(scored) == len(metrics(tmp_path)["scores"]) == 2
    command(*words)
    assert (tmp_path / "report.html").read_text("utf-8") == page
    (tmp_path / "report.html").unlink()
    command(*words)
    assert section((tmp_path / "report.html").read_text("utf-8"), "training") == section(page, "training")


def test_a_collapsed_run_says_why_in_its_report(trained, data, tmp_path, command):
    command(*arguments("adapt", tmp_path, trained, data, {"clustering.min_samples": 999}), status=2)
    assert "stopped early. Clustering found no cluster" in (tmp_path / "report.html").read_text("utf-8")


def test_a_run_does_not_overwrite_someone_elses_report(trained, data, tmp_path, command):
    (tmp_path / "report.html").write_text("mine")
    assert "report.html" in command(*arguments("adapt", tmp_path, trained, data), status=2).err


# The report runs no script of its own, so a page around it does the measuring.
FRAME = """<iframe src="page.html" width="400" height="800" onload="
const page = this.contentDocument, all = selector => [...page.querySelectorAll(selector)];
document.body.textContent = JSON.stringify({
  title: page.title,
  scripts: page.scripts.length,
  links: all('[src], [href]').map(each => (each.src || each.href).slice(0, 15)),
  pictures: all('img').map(each => each.naturalWidth),
  curves: all('polyline').map(each => each.getBoundingClientRect().width),
  cameras: all('#cameras th[scope]').map(each => each.innerText),
  frames: ['.right img', '.wrong img'].map(each => getComputedStyle(all(each)[0]).borderTopColor),
  overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  text: page.body.innerText,
})"></iframe>"""


def test_the_report_in_a_browser(scored, tmp_path):
    browser = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if browser is None:
        pytest.skip("there is no chromium on PATH")
    evaluation, scores = scored
    evaluation_report(tmp_path / "page.html", NAMES[0], {NAMES[2]: scores}, evaluation)
    (tmp_path / "frame.html").write_text(FRAME)
    flags = shlex.split(
        "--headless --dump-dom --allow-file-access-from-files --disable-gpu --disable-quic --no-first-run "
        "--disable-background-networking --disable-component-update --disable-sync"
    )
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path / 'profile'}"]
    flags += ["--no-sandbox"] if os.geteuid() == 0 else []
    command = [browser, *flags, (tmp_path / "frame.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=120).stdout
    seen = json.loads(html.unescape(re.search("<body>(.*)</body>", dom, re.DOTALL)[1]))
    assert (seen["title"], seen["scripts"], seen["overflow"]) == ("Evaluation · reidjax", 0, 0)
    assert set(seen["links"]) == {"data:image/jpeg"}
    assert len(seen["pictures"]) > 88 and set(seen["pictures"]) == {64}
    assert len(seen["curves"]) == 2 and min(seen["curves"]) > 200
    assert seen["cameras"] == sorted(NAMES)
    assert len(set(seen["frames"])) == 2
    assert all(text in seen["text"] for text in (*NAMES, "id <script>", f"{scores['map']:.1f}"))
