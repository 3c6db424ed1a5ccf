"""The keyboard's path in Firefox."""

import shutil

import pytest
from browsing import PATIENCE, said
from marionette_driver import Wait
from marionette_driver.keys import Keys
from marionette_driver.marionette import Marionette

PROGRAM = shutil.which("firefox") or shutil.which("firefox-esr")


@pytest.mark.skipif(not PROGRAM, reason="needs Firefox")
def test_teaching_undoing_and_the_gallery(server, workspace, tmp_path, request):
    firefox = Marionette(
        bin=PROGRAM, app="fxdesktop", headless=True, gecko_log=str(tmp_path / "log"), port=0, startup_timeout=PATIENCE
    )
    request.addfinalizer(firefox.cleanup)
    firefox.start_session()

    def until(script):
        Wait(firefox, PATIENCE).until(lambda _: firefox.execute_script(f"with (document) return {script}"))

    def press(keys, held=Keys.NULL):
        firefox.actions.sequence("key", "keys").key_down(held).send_keys(keys).key_up(held).perform()

    firefox.navigate(server.address)
    until("querySelector('#origin').textContent.includes('Tab to edit') && activeElement.id === 'keywords'")
    name = firefox.execute_script("return document.querySelector('#name').textContent")
    press("lesion" + Keys.TAB)
    press("a", Keys.CONTROL)
    press("A lesion." + Keys.ENTER)
    until("querySelector('#notice').textContent.startsWith('Saved for')")
    press("b", Keys.ALT)
    press("scan")
    until("querySelector('#keywords').value === 'lesion, scan'")
    press(Keys.ENTER, Keys.SHIFT)
    until("querySelector('#notice').textContent.includes('lesion, scan')")
    press("u", Keys.ALT)
    until("querySelector('#notice').textContent.startsWith('Took back')")
    press("g", Keys.ALT)
    press("lesion")
    until("querySelectorAll('#cards .card').length === 1")
    assert said(workspace) == {name: (("lesion",), "A lesion.")}
