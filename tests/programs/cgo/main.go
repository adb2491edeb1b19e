// For each line of input, allocates in C from several kinds of Go code. Each scene has a size of its
// own, and prints it with what runtime.Callers sees.
package main

/*
#include <stdlib.h>
void c_descend(int levels, size_t size);
void c_call_back(size_t size);
*/
import "C"

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"runtime"
	"strings"
	"unsafe"
)

// So large that a sampling trace sees every block.
const base = 64 << 20

var stacks = map[int][][]any{}

func note(scene int) C.size_t {
	addresses := make([]uintptr, 2000)
	frames := runtime.CallersFrames(addresses[:runtime.Callers(2, addresses)])
	stacks[base+scene] = nil
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		stacks[base+scene] = append(stacks[base+scene], []any{frame.Function, frame.File, frame.Line})
	}
	return C.size_t(base + scene)
}

//go:noinline
func allocate(scene int) { C.malloc(note(scene)) }

func inlined(scene int) { allocate(scene) }

func inlinedTwice(scene int) { inlined(scene) }

type store struct{ scene int }

//go:noinline
func (s store) fill() { allocate(s.scene) }

var filler interface{ fill() } = &store{3}

//go:noinline
func generic[T any](scene int, _ T) { allocate(scene) }

//go:noinline
func recurse(levels, scene int) byte {
	var room [300]byte
	if levels == 0 {
		allocate(scene)
	} else {
		room[levels%300] = recurse(levels-1, scene)
	}
	return room[scene]
}

func worker(scene int, done chan bool) {
	runtime.LockOSThread()
	defer close(done)
	defer allocate(scene + 1)
	recurse(400, scene)
}

//export calledBack
func calledBack(size C.size_t) {
	recurse(100, 12) // the goroutine's stack grows, and so moves
}

//go:noinline
func leaks(text string) { C.CString(text) }

//go:noinline
func frees(text string) { C.free(unsafe.Pointer(C.CString(text))) }

func main() {
	fmt.Println("ready")
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		allocate(1)
		inlinedTwice(2)
		filler.fill()
		generic(4, struct{ a, b int }{})
		func() { C.c_descend(20, note(5)) }()
		done := make(chan bool)
		go worker(6, done)
		<-done
		C.c_call_back(note(11) - 1)
		for i := 0; i < 10; i++ {
			leaks(strings.Repeat("x", 776))
			frees(strings.Repeat("x", 776))
		}
		json.NewEncoder(os.Stdout).Encode(stacks)
	}
}
