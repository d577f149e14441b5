"""Operates the panel with Qt input events, and waits on the panel's own timer."""

import time

import pythonqt
import slicer
from PySide6 import QtCore, QtGui, QtWidgets
from PySide6.QtTest import QTest
from support import TIMEOUT_SECONDS, add_point, load_volume, to_world

Qt = QtCore.Qt
PANEL_SIZE = (480, 660)  # the module panel of a Slicer window on a screen 768 pixels high


class PanelDriver:
    def __init__(self, panel):
        self.panel, self.root, self.scene = panel, panel.parent.target, slicer.mrmlScene
        self.controller, self.table = panel.controller, panel.exam.table.target
        self.root.resize(*PANEL_SIZE)
        self.root.show()
        self.root.activateWindow()

    @property
    def study(self):
        return self.controller.study

    @property
    def message(self):
        return self.panel.status.message.text

    @property
    def status(self):
        return self.panel.status.status.text

    @property
    def heading(self):
        return self.panel.nodule.heading.text

    @property
    def result(self):
        return self.study.selected_row.result

    def wait_until_idle(self):
        """Process events until the panel's timer has fired twice with no pending task."""
        deadline, timer_events = time.monotonic() + TIMEOUT_SECONDS, []
        connection = self.panel.timer.target.timeout.connect(lambda: timer_events.append(None))
        while len(timer_events) < 2:
            assert time.monotonic() < deadline
            time.sleep(0.025)
            QtWidgets.QApplication.processEvents()
            if pythonqt.slot_errors:
                raise pythonqt.slot_errors.pop()
            if self.controller.is_busy:
                timer_events.clear()
        QtCore.QObject.disconnect(connection)

    def get_field(self, name):
        return self.root.findChild(QtWidgets.QWidget, name)

    def show_widget(self, widget):
        """Open the tab that contains `widget`, if any."""
        tabs = self.panel.form.tabs.target
        for index in range(tabs.count()):
            if tabs.widget(index).isAncestorOf(widget):
                tabs.setCurrentIndex(index)
                QtWidgets.QApplication.processEvents()
        return widget

    def find_button(self, text):
        """Return the displayed button with this text, or None."""
        buttons = self.root.findChildren(QtWidgets.QAbstractButton)
        matches = (self.show_widget(button) for button in buttons if button.text() == text)
        return next((button for button in matches if button.isVisible()), None)

    def list_rows(self):
        rows, columns = range(self.table.rowCount()), range(self.table.columnCount())
        return [[self.table.item(row, column).text() for column in columns] for row in rows]

    def list_numbers(self):
        return [row[0].split()[0] for row in self.list_rows()]

    def click_button(self, text, should_wait=True):
        button = self.find_button(text)
        assert button is not None and button.isEnabled(), f"{text}: {self.message}"
        QTest.mouseClick(button, Qt.LeftButton, pos=QtCore.QPoint(8, button.height() // 2))
        if should_wait:
            self.wait_until_idle()

    def double_click_button(self, text):
        button = self.find_button(text)
        for _ in range(2):
            QTest.mouseClick(button, Qt.LeftButton)
        self.wait_until_idle()

    def click_row(self, number):
        item = self.table.item(self.list_numbers().index(str(number)), 0)
        centre = self.table.visualItemRect(item).center()
        QTest.mouseClick(self.table.viewport(), Qt.LeftButton, pos=centre)

    def press_keys(self, keys, widget=None):
        widget = widget or self.table
        self.root.activateWindow()
        QtWidgets.QApplication.processEvents()
        widget.setFocus()
        assert widget.hasFocus()
        QTest.keySequence(widget, QtGui.QKeySequence(keys))
        self.wait_until_idle()

    def type_text(self, widget, text):
        self.show_widget(widget).selectAll()
        QTest.keyClick(widget, Qt.Key_Backspace)
        QTest.keyClicks(widget, text)

    def enter_text(self, name, text, should_wait=True):
        self.type_text(self.get_field(name), text)
        QTest.keyClick(self.get_field(name), Qt.Key_Return)
        if should_wait:
            self.wait_until_idle()

    def choose_item(self, box, text):
        """`box` is a combo box or a field's name."""
        box = self.show_widget(self.get_field(box) if isinstance(box, str) else box)
        index = box.findText(text, Qt.MatchStartsWith)
        assert index >= 0, [box.itemText(i) for i in range(box.count())]
        box.showPopup()
        box.view().setCurrentIndex(box.model().index(index, 0))
        QTest.keyClick(box.view(), Qt.Key_Return)
        self.wait_until_idle()

    def choose_prior(self, text):
        self.choose_item(self.panel.scan.prior_selector.target, text)

    def select_volume(self, volume):
        selector = self.panel.scan.volume_selector.target
        selector.setCurrentNode(volume)
        selector.nodeActivated.emit(volume)
        self.wait_until_idle()

    def open_scan(self, slice_range=None):
        self.select_volume(volume := load_volume(self.scene, "scan", slice_range))
        assert self.study.queue.is_open, self.message
        return volume

    def add_marks(self, *points_lps):
        for point in points_lps:
            add_point(self.study.scan, to_world(point))
        self.wait_until_idle()

    def sign_read(self, name="Dr A. Reader"):
        self.type_text(self.panel.report.reader_name.target, name)
        self.click_button("Sign")
