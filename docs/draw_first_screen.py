"""Draw the README's picture of an audit's first screen. It needs Chromium on the PATH.

python docs/draw_first_screen.py audit/report.html
"""

import io
import shutil
import sys
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

WIDTH, HEIGHT = 1240, 800

with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": WIDTH, "height": HEIGHT})
    page.goto(Path(sys.argv[1]).resolve().as_uri())
    contents_start = page.evaluate("document.querySelector('nav').offsetTop")
    screen = Image.open(io.BytesIO(page.screenshot()))
cropped = screen.crop((0, 0, WIDTH, min(contents_start, HEIGHT))).convert("RGB")
picture = cropped.quantize(256, Image.Quantize.MAXCOVERAGE)
picture.save(Path(__file__).with_name("audit-first-screen.png"), optimize=True)
