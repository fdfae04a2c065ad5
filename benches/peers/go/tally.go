package main

import (
	"encoding/binary"
	"fmt"
	"time"
	"unsafe"
)

// The checksum that the README defines, and in the latency race each message's delay in microseconds.
type tally struct {
	checksum uint64
	delays   []byte
}

func (t *tally) add(key string, value uint64) {
	both := textWords(key)*31 + value
	t.checksum += both ^ both>>29
}

func (t *tally) addDelay(payload []byte) {
	t.delays = fmt.Appendf(t.delays, " %d", time.Now().UnixMicro()-int64(binary.LittleEndian.Uint64(payload)))
}

func (t *tally) String() string {
	return fmt.Sprintf("%d%s", t.checksum, t.delays)
}

func textWords(text string) uint64 {
	return words(unsafe.Slice(unsafe.StringData(text), len(text)))
}

func words(bytes []byte) uint64 {
	sum := uint64(len(bytes))
	if len(bytes) < 8 {
		for _, each := range bytes {
			sum = sum<<8 | uint64(each)
		}
		return sum
	}
	order := binary.LittleEndian
	sum += order.Uint64(bytes[len(bytes)-8:])
	// Go's compiler does not unroll loops.
	for ; len(bytes) > 32; bytes = bytes[32:] {
		sum += order.Uint64(bytes) + order.Uint64(bytes[8:]) + order.Uint64(bytes[16:]) + order.Uint64(bytes[24:])
	}
	for ; len(bytes) > 8; bytes = bytes[8:] {
		sum += order.Uint64(bytes)
	}
	return sum
}

type event struct {
	ID       int64  `avro:"id"`
	Time     int64  `avro:"time"`
	User     string `avro:"user"`
	Action   string `avro:"action"`
	Session  string `avro:"session"`
	Item     string `avro:"item"`
	Quantity int32  `avro:"quantity"`
	Cents    int32  `avro:"cents"`
	OK       bool   `avro:"ok"`
}

func (e *event) sum() uint64 {
	sum := uint64(e.ID + e.Time + int64(e.Quantity+e.Cents))
	if e.OK {
		sum++
	}
	return sum + textWords(e.User) + textWords(e.Action) + textWords(e.Session) + textWords(e.Item)
}
