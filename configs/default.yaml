# The default recipe changes no setting: docs/settings.md lists every value.
