openapi: 3.1.0
info:
  title: cv-pipeline
  version: "1"
  description: One trained model. On a loopback address no token is needed, unless the server was given one.
security: [{token: []}, {}]
paths:
  /predict:
    post:
      operationId: predict
      summary: Predict on one image
      parameters:
        - name: threshold
          in: query
          description: In place of the model's own, for boxes, multi-label classes, two classes or verdicts.
          schema: {type: number, minimum: 0, maximum: 1}
        - name: name
          in: query
          description: Is given back as `image`. A form's file has a name of its own.
          schema: {type: string}
      requestBody: {$ref: "#/components/requestBodies/Image"}
      responses:
        "200":
          description: The image's line of predictions.jsonl. Coordinates are pixels of the upright original.
          content: {application/json: {schema: {$ref: "#/components/schemas/Prediction"}}}
        default: {$ref: "#/components/responses/Refusal"}
  /preview:
    post:
      operationId: preview
      summary: The image as the model sees it, upright and in 8-bit RGB
      requestBody: {$ref: "#/components/requestBodies/Image"}
      responses:
        "200":
          description: At the original's size.
          content: {image/jpeg: {}}
        default: {$ref: "#/components/responses/Refusal"}
  /model:
    get:
      operationId: model
      summary: What the model is, and how well it scored
      responses:
        "200":
          description: The model.
          content: {application/json: {schema: {$ref: "#/components/schemas/Model"}}}
        default: {$ref: "#/components/responses/Refusal"}
  /health:
    get:
      operationId: health
      summary: Whether the server is up
      responses:
        "200":
          description: It is.
          content: {application/json: {schema: {type: object, properties: {status: {const: ok}}}}}
        default: {$ref: "#/components/responses/Refusal"}
components:
  securitySchemes:
    token: {type: http, scheme: bearer}
  requestBodies:
    Image:
      required: true
      content:
        application/octet-stream: {schema: {type: string, format: binary}}
        multipart/form-data:
          schema: {type: object, required: [image], properties: {image: {type: string, format: binary}}}
  responses:
    Refusal:
      description: >-
        400 a malformed request, 401 no token, 403 a foreign Host or Origin, 408 a stalled upload, 413 too many bytes
        or pixels, 415 no image, 422 a damaged image, 503 a full queue.
      content:
        application/json: {schema: {type: object, required: [error], properties: {error: {type: string}}}}
  schemas:
    Numbers: {type: array, items: {type: number}}
    ByName: {type: object, additionalProperties: {type: number}}
    Prediction:
      type: object
      required: [image]
      properties:
        image: {type: string}
        verdict: {enum: [pass, fail], description: From a model that gives verdicts.}
        score: {type: number, description: The defect score that the verdict follows from.}
        label: {type: string, description: A classifier's answer.}
        labels: {type: array, items: {type: string}, description: A multi-label model's.}
        scores: {$ref: "#/components/schemas/ByName"}
        values: {$ref: "#/components/schemas/ByName"}
        boxes: {type: array, items: {$ref: "#/components/schemas/Object"}}
        mask_png: {type: string, contentEncoding: base64, description: A palette PNG whose values index the classes.}
        heat_map_png: {type: string, contentEncoding: base64, description: A palette PNG whose values rise with the anomaly.}
    Object:
      type: object
      required: [box, label, score]
      properties:
        box: {$ref: "#/components/schemas/Numbers", description: "x0, y0, x1, y1"}
        label: {type: string}
        score: {type: number}
        label_score: {type: number, description: With a classifier of the boxes.}
        found_as: {type: string, description: "With a classifier of the boxes: the detector's own label."}
        segmentation:
          type: object
          description: COCO's run-length code.
          properties: {size: {$ref: "#/components/schemas/Numbers"}, counts: {type: string}}
        area: {type: integer}
        keypoints:
          type: object
          additionalProperties: {$ref: "#/components/schemas/Numbers", description: "x, y, score"}
        corners: {type: array, items: {$ref: "#/components/schemas/Numbers"}}
    Model:
      type: object
      properties:
        task: {type: string}
        classes: {type: array, items: {type: string}}
        colours: {type: array, items: {$ref: "#/components/schemas/Numbers"}}
        background: {type: [string, "null"], description: The class of a mask that is no object.}
        encoder: {type: string}
        input: {$ref: "#/components/schemas/Numbers", description: "width, height"}
        thresholds: {type: [array, "null"], items: {type: number}, description: The lowest and the highest of its own.}
        fail_threshold: {type: [number, "null"], description: The defect score from which an image fails.}
        score:
          type: [object, "null"]
          properties:
            name: {type: string}
            value: {type: number}
            interval: {type: [array, "null"], items: {type: number}}
            split: {type: string}
            images: {type: integer}
