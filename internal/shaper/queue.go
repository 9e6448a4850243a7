package shaper

import "time"

// queue is a first-in, first-out list linked through held.next.
type queue struct {
	head, tail *held
	size       int
}

func (q *queue) push(h *held) {
	if q.head == nil {
		q.head = h
	} else {
		q.tail.next = h
	}
	q.tail = h
	q.size++
}

func (q *queue) pop() *held {
	h := q.head
	q.size--
	if q.head, h.next = h.next, nil; q.head == nil {
		q.tail = nil
	}
	return h
}

type timed[T any] struct {
	at   time.Time
	item T
}

// timeHeap is a heap.Interface with the earliest on top.
type timeHeap[T any] []timed[T]

func (h timeHeap[T]) Len() int           { return len(h) }
func (h timeHeap[T]) Less(i, j int) bool { return h[i].at.Before(h[j].at) }
func (h timeHeap[T]) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *timeHeap[T]) Push(x any)        { *h = append(*h, x.(timed[T])) }

func (h *timeHeap[T]) Pop() any {
	last := len(*h) - 1
	top := (*h)[last]
	(*h)[last] = timed[T]{}
	*h = (*h)[:last]
	return top
}

// earliest returns the zero time if the heap is empty.
func (h timeHeap[T]) earliest() time.Time {
	if len(h) == 0 {
		return time.Time{}
	}
	return h[0].at
}
