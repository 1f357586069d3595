# Paths, judged by their text. A symbolic link can't be seen from here: use a sandbox for that.
package lib.paths

# `path` is absolute, and is `folder` or lies in it. Any `..` is refused, since a link before it changes its meaning.
inside(path, folder) if {
	steps := _steps(path)
	start := _steps(folder)
	array.slice(steps, 0, count(start)) == start
}

_steps(path) := [step | some step in split(concat("", ["root", path]), "/"); not step in {"", "."}] if {
	is_string(path)
	startswith(path, "/")
	not regex.match(`^//|(^|/)\.\.(/|$)|[\\\x00-\x1f]|(?i)%(2e|2f|5c|25)`, path)
}

# Windows ignores case, and dots and spaces at a name's end. Shares, devices, streams and short names are refused.
_steps(path) := [step | some step in regex.split(`[\\/]`, lower(path)); step != ""] if {
	is_string(path)
	regex.match(`^[A-Za-z]:[\\/][^:*?"<>|\x00-\x1f]*$`, path)
	not regex.match(`[. ]([\\/]|$)|~\d|(?i)%(2e|2f|5c|25)|[\\/](con|prn|aux|nul|com\d|lpt\d)([.\\/]|$)`, path)
}
