"""Uses the page of `tts-ds serve` in Chromium: it gives the key, types a text with markup in it, and plays the speech.

pip install playwright; apt-get install chromium
python -m benchmarks.proofs.server_page BUNDLE [SCREENSHOT]
"""

import shutil
import sys

from playwright.sync_api import expect, sync_playwright

from tests.serve.server import running_server

KEY = "a key for this proof"


def main(bundle: str, screenshot: str | None = None) -> None:
    with running_server(bundle, key=KEY) as (url, _), sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(url)
        page.fill("#key", KEY)
        page.fill("#text", "Hello [[<b>bold</b>]].")
        expect(page.locator("#voice option").first).to_have_text("default")
        page.click("#speak")
        expect(page.locator("#message")).to_contain_text("<b>")
        expect(page.locator("b")).to_have_count(0)
        page.fill("#text", "The page speaks for itself.")
        page.click("#speak")
        while page.locator("#audio").evaluate("audio => audio.currentTime") < 0.5:
            expect(page.locator("#message")).to_have_text("", timeout=30_000)
        print(f"It played speech of {page.locator('#audio').evaluate('audio => audio.duration'):.1f} s.")
        if screenshot:
            page.screenshot(path=screenshot)


if __name__ == "__main__":
    main(*sys.argv[1:])
