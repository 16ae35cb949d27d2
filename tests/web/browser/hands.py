"""What a person does on a page."""

from playwright.sync_api import expect


def press(page, label, confirm=None, within=None):
    (within or page).get_by_role("button", name=label, exact=True).click()
    if confirm:
        page.get_by_role("dialog").get_by_role("button", name=confirm).click()
        expect(page.get_by_role("dialog")).to_have_count(0)


def find(page, text):
    page.get_by_label("Find by id or tag").fill(text)
    page.keyboard.press("Enter")


def go(page, place):
    """It returns once that place is drawn, as the one before may have rows and buttons of the same names."""
    page.goto(f"{page.url.partition('#')[0]}#/{place}")
    refresh(page)


def open_row(page, text):
    row = page.locator("details").filter(has=page.locator("summary", has_text=text))
    row.locator("summary").click()
    return row


def refresh(page):
    """Without waiting for the page's own timer. It returns once the page is drawn anew."""
    page.evaluate(
        """() => {
            document.querySelector(".page")?.setAttribute("data-old", "");
            dispatchEvent(new Event("refresh"));
        }"""
    )
    expect(page.locator(".page:not([data-old])")).to_be_attached()


def says(page, text):
    expect(page.get_by_role("status")).to_contain_text(text)


def shows(page, text):
    expect(page.locator("main")).to_contain_text(text)
