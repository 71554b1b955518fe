"""Opens reports in Chromium."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

# The report runs no script, so a page around it looks inside and writes down what it sees.
OBSERVER = """<!doctype html><meta charset="utf-8"><pre id="seen"></pre>%s<script>
onload = () => seen.textContent = JSON.stringify([...document.querySelectorAll("iframe")].map(f => {
  const page = f.contentDocument, all = selector => [...page.querySelectorAll(selector)];
  return {
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    pictures: all("img").map(image => image.naturalWidth),
    bars: all("svg rect").filter(bar => bar.getBoundingClientRect().height > 0).length,
    addresses: all("[src], [href]").map(e => e.getAttribute("src") ?? e.getAttribute("href")),
    active: all("script, link, iframe, [onload], [onerror]").length,
    text: Object.fromEntries(all("section").map(section => [section.id, section.innerText])),
    worst: all("#worst .card").map(card => [...card.querySelectorAll("figcaption")].map(caption =>
      [caption.innerText, caption.offsetLeft, caption.offsetTop])),
    shades: all(".matrix td[style]").map(cell => getComputedStyle(cell).backgroundColor),
    pair: all("#conflicting_labels img").map(image => [image.alt, image.offsetTop]),
  };
}));
</script>"""


def observe(pages, folder):
    """What it makes of each page on a laptop's screen, then of each on a phone's."""
    names = ("chromium", "chromium-browser", "google-chrome")
    browser = next(filter(None, map(shutil.which, names)), None)
    if browser is None:
        pytest.skip("there is no Chromium on PATH to open the report in")
    frames = [
        f'<iframe src="{page.as_uri()}" width="{width}" height="800"></iframe>'
        for width in (1280, 390)
        for page in pages
    ]
    (folder / "observer.html").write_text(OBSERVER % "".join(frames), "utf-8")
    flags = [
        "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
        "--disable-background-networking", "--disable-component-update",
        "--allow-file-access-from-files", f"--user-data-dir={folder / 'profile'}", "--dump-dom",
    ]  # fmt: skip
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")
    command = [browser, *flags, (folder / "observer.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, timeout=120, check=True).stdout.decode()
    return json.loads(html.unescape(re.search('<pre id="seen">(.*?)</pre>', dom, re.DOTALL)[1]))
