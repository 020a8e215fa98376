package usage

import (
	"fmt"
	"math"
	"reflect"
	"strings"
	"testing"
)

func TestCountsNeitherFallNorOverflow(t *testing.T) {
	var total Total
	report := Report{Models: []Model{{API: "a", Model: "m", Requests: 1, Input: math.MaxInt64, Output: -5, Unreported: 2}}, Refused: []string{"why"}}
	total.Add(report)
	total.Sum().Models[0].Requests = 100 // which is a copy
	total.Add(report)
	want := Report{Models: []Model{{API: "a", Model: "m", Requests: 2, Input: maxCount, Unreported: 4}}, Refused: []string{"why"}}
	if got := total.Sum(); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestHostileReportsStaySmallAndLoseNoRequest(t *testing.T) {
	var r Report
	for i := range 100 {
		text := fmt.Sprint(i, strings.Repeat("\x1b\n", 1000))
		r.Add(Report{Models: []Model{{API: text, Model: text, Requests: 1}}, Tools: []string{text}, Refused: []string{text}})
	}
	if text := fmt.Sprint(r); len(text) > 8<<10 || strings.ContainsAny(text, "\x1b\n") {
		t.Errorf("the report has %d bytes: %.200q", len(text), text)
	}
	if got, want := r.Models[len(r.Models)-1], (Model{API: "other", Model: "models", Requests: 100 - maxModels}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
