module scenes

go 1.18
