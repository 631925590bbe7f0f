"""The user interface: the commands, the playground, the charts and the HTML reports."""
