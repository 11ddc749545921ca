// A whole sampler through cgo, for Gaussian data of spread 0.5.
// Run: go run sampler.go
package main

// #cgo pkg-config: lipv
// #include <lipv.h>
import "C"

import (
	"errors"
	"fmt"
	"log"
	"math"
	"runtime"
)

const n, steps = 20000, 50

// The last error belongs to a thread, so the goroutine must stay on its own until it has read it.
func try(call func() C.lipv_status) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if call() != C.LIPV_OK {
		return errors.New(C.GoString(C.lipv_last_error()))
	}
	return nil
}

func array(values *[n]float64) *C.double { return (*C.double)(&values[0]) }

func normal(draw int, out *[n]float64) error {
	return try(func() C.lipv_status { return C.lipv_normal_f64(42, C.uint64_t(draw), n, array(out)) })
}

func step(epsilon, v, x, noise *[n]float64, a, p float64) error {
	return try(func() C.lipv_status {
		return C.lipv_step_f64(array(epsilon), array(v), array(x), array(noise), n,
			C.double(a), C.double(p), 0, array(x))
	})
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func alphaBar(t int) float64 { return math.Pow(math.Cos(1.56*float64(t)/steps), 2) }

func main() {
	var x, epsilon, v, noise [n]float64
	must(normal(0, &x))
	for t := steps; t > 0; t-- {
		a, p := alphaBar(t), alphaBar(t-1)
		// What a perfect network would output for this data.
		best := 1 + 2*math.Log((1-0.75*p)/(1-0.75*a))/math.Log((1-a)/(1-p))
		for i := range x {
			epsilon[i], v[i] = math.Sqrt(1-a)/(1-0.75*a)*x[i], best
		}
		must(normal(t, &noise))
		must(step(&epsilon, &v, &x, &noise, a, p))
	}
	fmt.Println("a refusal:", step(&epsilon, &v, &x, &noise, 0.9, 0.72))

	total := 0.0
	for _, value := range x {
		total += value * value
	}
	fmt.Println("spread", math.Sqrt(total/n))
}
