"""Slicer's `qt` and `ctk` modules, as a PythonQt-style adapter over real PySide6 widgets.

As in PythonQt, a Qt property is an attribute, and a signal is connected by its signature. Both are
resolved through the object's QMetaObject, so an unknown name raises.
"""

import enum
import types

import shiboken6
from PySide6 import QtCore, QtGui, QtWidgets
from PySide6.QtCore import Property, Signal

slot_errors = []  # Qt would only print an exception that leaves a slot


class Proxy:
    """Wraps a PySide6 object, class or method."""

    def __init__(self, target):
        vars(self)["target"] = target

    def __call__(self, *arguments):
        return wrap_value(self.target(*map(unwrap_value, arguments)))

    def __getattr__(self, name):
        is_property = self._find_property(name)
        return wrap_value(self.target.property(name) if is_property else getattr(self.target, name))

    def __setattr__(self, name, value):
        meta_property = self._find_property(name)
        if not (meta_property and meta_property.write(self.target, unwrap_value(value))):
            raise AttributeError(f"cannot set property {name} of {self.target} to {value!r}")

    def connect(self, signature, callback):
        # PySide6 passes VTK objects as opaque Python objects.
        meta_signature = signature.replace("vtkMRMLNode*", "PyObject")
        meta_object = self.target.metaObject()
        index = meta_object.indexOfSignal(meta_signature)
        if index < 0:
            raise AttributeError(f"{self.target} has no signal {signature}")
        method = meta_object.method(index)
        parameter_count = method.parameterCount()

        def call_slot(*arguments):
            try:
                callback(*arguments[:parameter_count])
            except Exception as error:
                slot_errors.append(error)

        getattr(self.target, method.name().toStdString()).connect(call_slot)

    def _find_property(self, name):
        if not isinstance(self.target, QtCore.QObject):
            return None
        meta_object = self.target.metaObject()
        index = meta_object.indexOfProperty(name)
        return meta_object.property(index) if index >= 0 else None


def wrap_value(value):
    if isinstance(value, list):
        return tuple(map(wrap_value, value))
    if isinstance(value, Proxy):
        return value
    is_wrapped = isinstance(value, shiboken6.Shiboken.Object) or callable(value)
    return Proxy(value) if is_wrapped and not isinstance(value, enum.Enum) else value


def unwrap_value(value):
    return value.target if isinstance(value, Proxy) else value


def get_save_file_name(*arguments):
    """PythonQt does not return the selected filter."""
    return QtWidgets.QFileDialog.getSaveFileName(*arguments)[0]


def define_property(value_type, default):
    key = object()
    return Property(
        value_type,
        lambda widget: vars(widget).get(key, default),
        lambda widget, value: vars(widget).__setitem__(key, value),
    )


# slicer-core excludes the widgets of CTK and Slicer. These stubs declare only the members that the
# panel uses, under the names in the C++ headers.
class ctkCollapsibleButton(QtWidgets.QGroupBox):
    def set_collapsed(self, is_collapsed):
        self.setMaximumHeight(self.fontMetrics().height() + 4 if is_collapsed else 2**24 - 1)

    text = Property(str, QtWidgets.QGroupBox.title, QtWidgets.QGroupBox.setTitle)
    collapsed = Property(bool, lambda box: box.maximumHeight() < 2**24 - 1, set_collapsed)


class ctkPathLineEdit(QtWidgets.QWidget):
    Files = QtCore.QDir.Filter.Files.value
    filters = define_property(int, 0)
    currentPath = define_property(str, "")


class NodeWidget:
    scene = node = None

    def setMRMLScene(self, scene):
        self.scene = scene

    def setCurrentNode(self, node):
        assert node is None or self.scene.IsNodePresent(node)
        self.node = node


class qMRMLNodeComboBox(NodeWidget, QtWidgets.QComboBox):
    nodeActivated = Signal(object)
    nodeTypes = define_property("QStringList", [])
    showChildNodeTypes = define_property(bool, True)
    noneEnabled = define_property(bool, False)
    addEnabled = define_property(bool, True)
    removeEnabled = define_property(bool, True)
    selectNodeUponCreation = define_property(bool, True)

    def setCurrentNode(self, node):
        super().setCurrentNode(node)
        self.setPlaceholderText(node.GetName() if node else "None")


class qSlicerMarkupsPlaceWidget(NodeWidget, QtWidgets.QToolButton):
    ForcePlaceSingleMarkup = 2
    placeMultipleMarkups = define_property(int, 0)
    buttonsVisible = define_property(bool, True)

    def placeButton(self):
        return self


class ScriptedLoadableModuleWidget:
    def setup(self):
        self.parent = Proxy(QtWidgets.QWidget())
        self.layout = qt.QVBoxLayout(self.parent)


QT_CLASSES = {
    name: getattr(module, name)
    for module in (QtCore, QtGui, QtWidgets)
    for name in dir(module)
    if name.startswith("Q")
}
QT_CLASSES["QFileDialog"] = Proxy(types.SimpleNamespace(getSaveFileName=get_save_file_name))
qt = Proxy(types.SimpleNamespace(**QT_CLASSES))
ctk = types.SimpleNamespace(
    ctkCollapsibleButton=Proxy(ctkCollapsibleButton), ctkPathLineEdit=Proxy(ctkPathLineEdit)
)
MODULES = {
    "qt": qt,
    "ctk": ctk,
    "slicer.ScriptedLoadableModule": types.SimpleNamespace(
        ScriptedLoadableModule=object, ScriptedLoadableModuleWidget=ScriptedLoadableModuleWidget
    ),
}
SLICER_WIDGETS = {
    "qMRMLNodeComboBox": Proxy(qMRMLNodeComboBox),
    "qSlicerMarkupsPlaceWidget": Proxy(qSlicerMarkupsPlaceWidget),
}
