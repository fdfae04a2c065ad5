// Pulsar's Go client as a child process. It speaks the protocol of ../java/Official.java, for `produce` only.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
)

type request struct {
	ID         uint64
	Op         string
	Connection struct{ URL string }
	Topic      string
	Schema     struct {
		Type       string
		Definition json.RawMessage
	}
	// Batch, if set, sends each message as a batch of one. Otherwise batching is off.
	Batch    int
	Messages []struct {
		Key   string
		Value json.RawMessage
	}
}

type part struct {
	Name string   `json:"name" avro:"name"`
	N    int      `json:"n"    avro:"n"`
	Tags []string `json:"tags" avro:"tags"`
}

// schemaOf also returns the function that turns a message's value into the Go type of that schema.
func schemaOf(asked request) (pulsar.Schema, func(json.RawMessage) (any, error), error) {
	definition := string(asked.Schema.Definition)
	switch asked.Schema.Type {
	case "INT32":
		return pulsar.NewInt32Schema(nil), parse[int32], nil
	case "JSON":
		schema, err := pulsar.NewJSONSchemaWithValidation(definition, nil)
		return schema, parse[part], err
	case "AVRO":
		schema, err := pulsar.NewAvroSchemaWithValidation(definition, nil)
		return schema, parse[part], err
	}
	return nil, nil, fmt.Errorf("no such schema type: %q", asked.Schema.Type)
}

func parse[T any](text json.RawMessage) (any, error) {
	var value T
	err := json.Unmarshal(text, &value)
	return value, err
}

func produce(asked request) ([]string, error) {
	if asked.Op != "produce" || asked.Batch > 1 {
		return nil, fmt.Errorf("this driver only produces, in batches of at most one")
	}
	schema, convert, err := schemaOf(asked)
	if err != nil {
		return nil, err
	}
	client, err := pulsar.NewClient(pulsar.ClientOptions{URL: asked.Connection.URL, OperationTimeout: time.Minute})
	if err != nil {
		return nil, err
	}
	defer client.Close()
	options := pulsar.ProducerOptions{Topic: asked.Topic, Schema: schema, DisableBatching: asked.Batch == 0}
	producer, err := client.CreateProducer(options)
	if err != nil {
		return nil, err
	}
	defer producer.Close()
	ids := []string{}
	for _, message := range asked.Messages {
		value, err := convert(message.Value)
		if err != nil {
			return nil, err
		}
		id, err := producer.Send(context.Background(), &pulsar.ProducerMessage{Key: message.Key, Value: value})
		if err != nil {
			return nil, err
		}
		ids = append(ids, id.String())
	}
	return ids, nil
}

func main() {
	requests, answers := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	requests.DisallowUnknownFields()
	for requests.More() {
		var asked request
		var ids []string
		err := requests.Decode(&asked)
		if err == nil {
			ids, err = produce(asked)
		}
		answer := map[string]any{"id": asked.ID, "ok": ids}
		if err != nil {
			answer = map[string]any{"id": asked.ID, "error": err.Error()}
		}
		if answers.Encode(answer) != nil || asked.Op == "" {
			return
		}
	}
}
