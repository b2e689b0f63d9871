"""The service's files, which `sorter install` installs."""
