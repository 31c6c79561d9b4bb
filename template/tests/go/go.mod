module pipe/template/tests/go

go 1.23
