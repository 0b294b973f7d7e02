// Go with known answers: mix PHASE SECONDS.
package main

import (
	"fmt"
	"os"
	"strconv"
	"time"
)

var sink uint64

func scramble(x uint64) uint64 {
	return (x*x ^ x>>13) * 0x9e3779b97f4a7c15 // the inlined line
}

//go:noinline
func heavy(laps uint64) (x uint64) {
	for lap := uint64(0); lap < laps; lap++ {
		x = scramble(x + lap)
	}
	return x
}

type node struct {
	next *node
	data [3]uint64
}

//go:noinline
func buildList() (head *node) {
	for nth := 0; nth < 100_000; nth++ {
		head = &node{next: head}
	}
	return head
}

func main() {
	seconds, _ := strconv.ParseFloat(os.Args[2], 64)
	_ = os.WriteFile("ready", nil, 0o666)
	start, kept, rounds := time.Now(), make([]*node, 20), 0
	for ; time.Since(start).Seconds() < seconds; rounds++ {
		switch os.Args[1] {
		case "compute":
			sink += heavy(1_000_000)
		case "garbage":
			kept[rounds%len(kept)] = buildList()
		default:
			time.Sleep(5 * time.Millisecond)
		}
	}
	fmt.Println("work_per_s", float64(rounds)/time.Since(start).Seconds())
}
