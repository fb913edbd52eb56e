"""Use the report as a reader would: with the mouse, and by what is on the screen."""

import base64
import csv
import io
import shlex

import numpy as np
from PIL import Image


class Report:
    def __init__(self, page, path, downloads=None):
        self.page, self.complaints, self._downloads = page, [], downloads
        self._in_firefox = page.context.browser.browser_type.name == "firefox"
        url = path.as_uri()
        page.on("console", lambda message: self.complaints.append(message.text))
        page.on("pageerror", lambda error: self.complaints.append(str(error)))
        page.on("dialog", lambda dialog: self.complaints.append(dialog.message))
        page.on("request", lambda r: r.url == url or self.complaints.append(r.url))
        page.set_default_timeout(20_000)
        page.goto(url)
        page.wait_for_selector("body[data-ready]")
        rows, _, cols = self.text("header p").split()[:3]
        self.shape = int(rows), int(cols)

    def text(self, selector):
        return self.page.locator(selector).first.text_content().strip()

    def _box(self, selector):
        self.page.locator(selector).scroll_into_view_if_needed()
        return self.page.locator(selector).bounding_box()

    def _in_canvas(self, box, row, col):
        rows, cols = self.shape
        scale = min(box["width"] / cols, box["height"] / rows)
        x = box["width"] / 2 + (col + 0.5 - cols / 2) * scale
        return x, box["height"] / 2 + (row + 0.5 - rows / 2) * scale

    def point(self, row, col):
        """Where a pixel is on the screen, while the picture is fitted."""
        box = self._box("#picture")
        x, y = self._in_canvas(box, row, col)
        return box["x"] + x, box["y"] + y

    def cell(self, grid, neuron):
        box = self._box("#som canvas")
        row, col = divmod(neuron, grid.size)
        scale = box["width"] / (grid.size + grid.hexagonal / 2)
        x = (col + 0.5 + grid.hexagonal * (row % 2) / 2) * scale
        y = box["height"] / 2 + (row - (grid.size - 1) / 2) * grid.row_spacing * scale
        return box["x"] + x, box["y"] + y

    def drag(self, start, end):
        self.page.mouse.move(*start)
        self.page.mouse.down()
        self.page.mouse.move(*end, steps=4)
        self.page.mouse.up()

    def draw(self, tool, *places):
        self.page.click(f"[data-tool={tool}]")
        if tool != "polygon":
            self.drag(*(self.point(*place) for place in places))
            return
        for place in (*places, places[0]):
            self.page.mouse.click(*self.point(*place))

    def type(self, selector, text):
        """Replace a field's text by pressing keys, which `fill` does not do."""
        self.page.locator(selector).first.click(position={"x": 5, "y": 5})
        self.page.keyboard.press("ControlOrMeta+a")
        self.page.keyboard.type(text)

    def tap(self, selector):
        """Playwright cannot touch in the stock Firefox, so there it clicks."""
        target = self.page.locator(selector).first
        (target.click if self._in_firefox else target.tap)()

    def canvas(self, selector):
        url = self.page.locator(selector).first.evaluate("canvas => canvas.toDataURL()")
        return np.asarray(Image.open(io.BytesIO(base64.b64decode(url.split(",")[1]))))

    def colors(self):
        """The RGBA that is shown at the center of each of the scene's pixels."""
        x, y = self._in_canvas(self._box("#picture"), *np.indices(self.shape))
        return self.canvas("#picture")[y.astype(int), x.astype(int)]

    def command(self):
        return shlex.split(self.text(".card .command"))

    def option(self, name):
        words = self.command()
        return [float(number) for number in words[words.index(name) + 1].split(",")]

    def saved(self, selector):
        """Click, and return the bytes of the file that this saves."""
        if not self._in_firefox:
            with self.page.expect_download() as waiting:
                self.page.locator(selector).first.click()
            return waiting.value.path().read_bytes()
        # Playwright does not hear of Firefox's downloads. The file is empty until it is whole.
        earlier = set(self._downloads.iterdir())
        self.page.locator(selector).first.click()
        for _ in range(400):
            self.page.wait_for_timeout(50)
            for path in set(self._downloads.iterdir()) - earlier:
                if path.suffix != ".part" and (content := path.read_bytes()):
                    return content
        raise TimeoutError(f"{selector} saved nothing")

    def download(self, selector=".card .download", *, whole_titles=False):
        """A selection's column goes by its name alone, unless `whole_titles`."""
        text = self.saved(selector).decode("utf-8-sig")
        header, *rows = csv.reader(io.StringIO(text, newline=""))
        header = [title if whole_titles else title.partition(": ")[0] for title in header]
        return dict(zip(header, zip(*rows, strict=True), strict=True))

    def series(self, name):
        return self.page.locator(f'#spectra [data-name="{name}"]').get_attribute("d")
