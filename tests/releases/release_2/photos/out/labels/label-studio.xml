<View>
  <Image name="image" value="$image" />
  <Choices name="label" toName="image" choice="multiple">
    <Choice value="cat" />
    <Choice value="dog" />
    <Choice value="bird" />
  </Choices>
</View>