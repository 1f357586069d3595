package lib.paths_test

import data.lib.paths

test_inside if {
	every path in ["/srv/app", "/srv/app/", "/srv//app/./a b", "/srv/app/..a"] {
		paths.inside(path, "/srv/app/")
	}
}

test_windows_ignores_case if paths.inside(`c:/WORK\a.txt`, `C:\Work`)

test_outside_or_unclear if {
	every path in [
		"/srv/application", "/srv/app/../etc", "/srv/app/..", "srv/app/a", "~/a", "/SRV/app", "//srv/app",
		`/srv/app/..\etc`, "/srv/app/%2e%2e/etc", "/srv/app/a\u0000", "", null, 7, ["/srv/app"],
	] {
		not paths.inside(path, "/srv/app")
	}
}

test_windows_forms if {
	every path in [
		`C:\Workshop`, `C:\Work\..\x`, `C:\Work\.. \x`, `C:Work\a`, `D:\Work\a`, `\\?\C:\Work\a`, `\\host\Work`,
		`C:\Work\a:stream`, `C:\Work\NUL.txt`, `C:\Work\SECRET~1`,
	] {
		not paths.inside(path, `C:\Work`)
	}
}
