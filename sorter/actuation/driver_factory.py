"""Creates the driver that the settings select."""

from sorter.actuation.board_driver import BoardDriver
from sorter.actuation.driver import Driver
from sorter.settings.diverters import BoardSettings, ModbusSettings


def open_driver(settings: BoardSettings | ModbusSettings) -> Driver:
    """Return a started driver without blocking. It reports a BOARD_LINK alarm until the hardware answers."""
    driver: Driver
    if isinstance(settings, BoardSettings):
        driver = BoardDriver(settings)
    else:
        from sorter.actuation.modbus_driver import ModbusDriver  # pymodbus is slow to import.

        driver = ModbusDriver(settings)
    driver.start()
    return driver
