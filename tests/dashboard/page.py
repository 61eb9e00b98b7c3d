"""Driving the tab as a user does."""

from playwright.sync_api import expect

expect.set_options(timeout=30_000)


class Tab:
    def __init__(self, page, address):
        self.page, self._address = page, address
        self.complaints = []
        page.on("pageerror", lambda error: self.complaints.append(error.stack or error.message))
        page.on("console", self._on_console)
        page.on("request", self._on_request)
        page.goto(address if address.startswith("file:") or "#" in address else f"{address}#loss_curves")
        self._find_frame()

    def _on_console(self, message):
        is_tensorboards = any(part in message.location["url"] for part in ("_file_hash", "/font-roboto/"))
        if message.type in ("error", "warning") and not is_tensorboards:
            self.complaints.append(f"{message.text} at {message.location['url'][:200]}")

    def _on_request(self, request):
        server = "/".join(self._address.split("/")[:3]) + "/"
        if not request.url.startswith((server, "data:", "blob:")):
            self.complaints.append(f"asked for {request.url}")

    def _find_frame(self):
        self.frame = self.page.main_frame
        if not self._address.startswith("file:"):
            self.frame = self.page.wait_for_selector("iframe[src*=loss_curves]").content_frame()

    def __call__(self, selector):
        return self.frame.locator(selector)

    def reload_page(self):
        self.page.reload()
        self._find_frame()

    def reload_data(self):
        self.page.locator("app-header-reload button").click()

    def view(self, name):
        previous = self.frame.wait_for_selector("main > .view")
        self.frame.get_by_role("tab", name=name).click()
        previous.wait_for_element_state("hidden")

    def control(self, label):
        return self.frame.get_by_label(label, exact=True)

    def press(self, name):
        self.frame.get_by_role("button", name=name, exact=True).click()

    def chart(self, title):
        return self.control(title).and_(self(".plot"))

    def wait_for(self, title, condition):
        """Wait until `condition`, JavaScript about plotly's `data` and `layout`, holds for the chart."""
        self.frame.wait_for_function(
            f"""(title) => {{
                const plot = [...document.querySelectorAll(".plot")].find((each) => each.ariaLabel === title);
                const {{ data, layout }} = plot ?? {{}};
                return data && ({condition});
            }}""",
            arg=title,
        )

    def traces(self, title):
        self.wait_for(title, "true")
        return self.chart(title).evaluate("(plot) => plot.data")

    def named(self, title):
        return {trace["name"]: trace for trace in self.traces(title) if "name" in trace}

    def pixel(self, title, x, y):
        """Where a point of the chart's data lies on the screen."""
        self.wait_for(title, "true")
        chart = self.chart(title)
        chart.evaluate("(plot) => plot.scrollIntoView({ block: 'center', behavior: 'instant' })")
        left, top = chart.evaluate(
            """(plot, [x, y]) => {
                const { xaxis, yaxis } = plot._fullLayout;
                return [xaxis._offset + xaxis.d2p(x), yaxis._offset + yaxis.d2p(y)];
            }""",
            [x, y],
        )
        box = chart.bounding_box()
        return box["x"] + left, box["y"] + top

    def click_at(self, title, x, y):
        place = self.pixel(title, x, y)
        self.page.mouse.move(*place)  # Plotly takes a click to be on the point that it last saw hovered.
        expect(self.chart(title).locator(".hovertext")).to_have_count(1)
        self.page.mouse.click(*place)

    def drag(self, title, start, end):
        start, end = self.pixel(title, *start), self.pixel(title, *end)
        self.page.mouse.move(*start)
        self.page.mouse.down()
        self.page.mouse.move(*end, steps=4)
        self.page.mouse.up()

    def layout(self, title):
        return self.chart(title).evaluate("(plot) => plot.layout")

    def download(self, button):
        with self.page.expect_download() as started:
            button.click()
        return started.value.path().read_bytes()

    def export(self, title, kind):
        self.wait_for(title, "true")
        return self.download(
            self.chart(title).locator("xpath=ancestor::figure").get_by_text(kind, exact=True)
        )

    def expect_cards(self, ids):
        expect(self(".cards .id")).to_have_text([str(each) for each in ids])
